//! A TCP proxy on loopback that counts requests, and can stop answering.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread::spawn,
};

/// Shared by proxies that are to go silent together.
#[derive(Default)]
pub struct Wire {
    requests: AtomicUsize,
    /// Once this many requests have gone through, nothing more does in either direction. 0 is never.
    silent_after: AtomicUsize,
    last_words: std::sync::OnceLock<&'static [u8]>,
    /// Once the last words have gone through, requests still do, but no answer does.
    is_deaf: AtomicBool,
}

impl Wire {
    pub fn requests(&self) -> usize {
        self.requests.load(SeqCst)
    }

    pub fn go_silent_after(&self, more: usize) {
        self.silent_after.store((self.requests() + more).max(1), SeqCst);
        self.requests.fetch_max(usize::from(more == 0), SeqCst);
    }

    /// Nothing is answered after a request that holds these bytes.
    pub fn go_silent_after_sending(&self, bytes: &'static [u8]) {
        self.last_words.set(bytes).unwrap();
    }

    /// Connections that lost bytes meanwhile stay dead, as after a dropped VPN.
    pub fn recover(&self) {
        self.silent_after.store(0, SeqCst);
    }

    pub fn is_silent(&self) -> bool {
        (1..=self.requests()).contains(&self.silent_after.load(SeqCst))
    }
}

fn pipe(mut from: TcpStream, mut to: TcpStream, wire: &Wire, counts: bool) {
    let mut buffer = vec![0; 1 << 18];
    let mut dead = false;
    to.set_nodelay(true).ok();
    while let Ok(size @ 1..) = from.read(&mut buffer) {
        let is_last =
            wire.last_words.get().is_some_and(|last| buffer[..size].windows(last.len()).any(|bytes| bytes == *last));
        wire.is_deaf.fetch_or(counts && is_last, SeqCst);
        dead |= wire.is_silent() || (!counts && wire.is_deaf.load(SeqCst));
        if !dead {
            wire.requests.fetch_add(counts.into(), SeqCst);
            to.write_all(&buffer[..size]).ok();
        }
    }
    if counts || !dead {
        to.shutdown(Shutdown::Both).ok();
    }
}

/// The same URL, through a proxy. One without a port, such as SQLite's, stays as it is.
pub fn through(url: &str, wire: &Arc<Wire>) -> String {
    let mut url = url::Url::parse(url).unwrap();
    let Some(port) = url.port() else { return url.into() };
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let wire = wire.clone();
    url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
    spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { continue };
            for (from, to, counts) in
                [(client.try_clone().unwrap(), server.try_clone().unwrap(), true), (server, client, false)]
            {
                let wire = wire.clone();
                spawn(move || pipe(from, to, &wire, counts));
            }
        }
    });
    url.into()
}
