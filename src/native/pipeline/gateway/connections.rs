//! Serves HTTP on a bounded number of connections, and closes those that stall.

use std::{
    collections::VecDeque,
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use axum::extract::Request;
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::{
    sync::CancellationToken,
    task::{AbortOnDropHandle, TaskTracker},
};

use super::{http::Server, requests::SEND_WITHIN};
use crate::{clients::routine::FailureLog, domain::text::language::phrase};

/// Longer than the usual idle timeout of client pools and load balancers, so that they close the connection first.
const IDLE_FOR: Duration = Duration::from_secs(120);
/// How long requests under way may take once the gateway is told to stop.
const GRACE: Duration = Duration::from_secs(5);
/// File descriptors reserved for the stores and for connections that are being rejected.
const SPARE_FILES: u64 = 256;
const TURNED_AWAY_AT_ONCE: usize = 64;
const FULL: &str = "HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\nretry-after: 1\r\nconnection: close\r\n\
    content-length: 57\r\n\r\n{\"status\":\"unavailable\",\"message\":\"too many connections\"}";

const HEALTHY: &str =
    "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\nconnection: close\r\ncontent-length: 15\r\n\r\n";

/// hyper's own timer cannot tell a half-sent request from a connection that waits in a pool.
#[derive(Clone, Copy)]
enum Activity {
    Idle(Instant),
    Receiving(Instant),
    Answering,
}

struct Watched {
    stream: TcpStream,
    activity: Arc<Mutex<Activity>>,
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.stream).poll_read(context, buffer);
        if polled.is_ready() {
            let mut activity = self.activity.lock();
            if let Activity::Idle(_) = *activity {
                *activity = Activity::Receiving(Instant::now());
            }
        }
        polled
    }
}

impl AsyncWrite for Watched {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

async fn stalled(activity: &Mutex<Activity>) {
    loop {
        let now = Instant::now();
        let deadline = match *activity.lock() {
            Activity::Idle(since) => since + IDLE_FOR,
            Activity::Receiving(since) => since + SEND_WITHIN,
            Activity::Answering => now + SEND_WITHIN,
        };
        if deadline <= now {
            return;
        }
        sleep_until(deadline.min(now + SEND_WITHIN)).await;
    }
}

async fn handle_connection(stream: TcpStream, server: Arc<Server>, stop: CancellationToken) {
    stream.set_nodelay(true).ok();
    let activity = Arc::new(Mutex::new(Activity::Receiving(Instant::now())));
    let service = service_fn(|request: Request<Incoming>| {
        *activity.lock() = Activity::Answering;
        server.answer(request).inspect(|_| *activity.lock() = Activity::Idle(Instant::now()))
    });
    let stream = TokioIo::new(Watched { stream, activity: activity.clone() });
    let mut connection = std::pin::pin!(http1::Builder::new().serve_connection(stream, service));
    // In this set the timer and the token are polled only when they wake, and not twice for each request.
    let mut interruption = FuturesUnordered::from_iter([stop.run_until_cancelled(stalled(&activity))]);
    tokio::select! {
        biased;
        _ = &mut connection => return,
        stall = interruption.next() => match stall.flatten() {
            Some(()) => return,
            None => connection.as_mut().graceful_shutdown(),
        },
    }
    connection.await.ok();
}

/// Sends a 503, except to `/healthz`: a gateway that is only busy must not be restarted.
/// Clients treat a reply before their request as an error, and closing with unread data sends a reset.
async fn turn_away(mut stream: TcpStream) -> io::Result<u64> {
    let mut start = [0; "HEAD /healthz ".len()];
    stream.read_exact(&mut start).await?;
    let reply = match &start {
        b"HEAD /healthz " => HEALTHY.into(),
        [line @ .., _] if line == b"GET /healthz " || line == b"GET /healthz?" => {
            format!(r#"{HEALTHY}{{"status":"ok"}}"#)
        }
        _ => FULL.into(),
    };
    stream.write_all(reply.as_bytes()).await?;
    stream.shutdown().await?;
    tokio::io::copy(&mut stream.take(1 << 16), &mut tokio::io::sink()).await
}

/// Raises the open file limit as far as needed and allowed, and returns how many connections fit within it.
fn connection_limit(wanted: usize) -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let needed = (wanted as u64).saturating_add(SPARE_FILES).min(maximum.unwrap_or(u64::MAX));
    if current.is_some_and(|current| current < needed) {
        setrlimit(Resource::Nofile, Rlimit { current: Some(needed), maximum }).ok();
    }
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let most = wanted.min(files.saturating_sub(SPARE_FILES).max(files / 2) as usize).min(Semaphore::MAX_PERMITS);
    if most < wanted {
        tracing::warn!("the limit of {files} open files allows {most} connections, and not {wanted}");
    }
    most
}

pub async fn serve(listener: TcpListener, server: Arc<Server>, most: usize, stop: &CancellationToken) {
    let served = Arc::new(Semaphore::new(connection_limit(most)));
    let mut turned_away: VecDeque<AbortOnDropHandle<_>> = VecDeque::new();
    let connections = TaskTracker::new();
    let mut failure_log = FailureLog::new(phrase!("accepting connections"));
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let Some((stream, _)) = failure_log.note(accepted.map_err(Into::into)) else {
            sleep(Duration::from_millis(10)).await;
            continue;
        };
        if let Ok(place) = served.clone().try_acquire_owned() {
            connections.spawn(handle_connection(stream, server.clone(), stop.child_token()).map(|()| drop(place)));
        } else {
            // The oldest gives way, so that silent connections cannot keep a health check out.
            turned_away.retain(|task| !task.is_finished());
            turned_away.drain(..(turned_away.len() + 1).saturating_sub(TURNED_AWAY_AT_ONCE));
            turned_away
                .push_back(AbortOnDropHandle::new(tokio::spawn(timeout(Duration::from_secs(2), turn_away(stream)))));
            tokio::task::yield_now().await;
        }
    }
    drop(listener);
    connections.close();
    timeout(GRACE, connections.wait()).await.ok();
}
