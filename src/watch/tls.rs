//! Serves the snapshots over TLS, so that their token does not cross the network in the clear.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result, bail};
use axum::serve::Listener;
use native_tls::Identity;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::timeout,
};
use tokio_native_tls::{TlsAcceptor, TlsStream};

use crate::config::{self, file::read_text};

const HANDSHAKE_WITHIN: Duration = Duration::from_secs(3);
const HANDSHAKES_AT_ONCE: usize = 256;

/// Returns `None` for plain HTTP, which is allowed only on loopback.
pub fn acceptor(config: &config::Watch) -> Result<Option<TlsAcceptor>> {
    let (certificate, key) = match (&config.certificate, &config.key) {
        (Some(certificate), Some(key)) => (read_text(certificate)?, read_text(key)?),
        (None, None) if config.listen.ip().is_loopback() => return Ok(None),
        _ => bail!(
            "to serve snapshots at {} with TLS, set both [watch] certificate and key. Plain HTTP is for loopback only",
            config.listen
        ),
    };
    let identity = Identity::from_pkcs8(certificate.as_bytes(), key.trim_start().as_bytes())
        .context("[watch] certificate and key must be PEM files, and the key must begin with BEGIN PRIVATE KEY")?;
    Ok(Some(native_tls::TlsAcceptor::new(identity).context("[watch] key does not go with the certificate")?.into()))
}

pub struct TlsListener {
    listener: TcpListener,
    acceptor: TlsAcceptor,
    /// These run side by side, so that a silent client holds up no other.
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl TlsListener {
    pub fn new(listener: TcpListener, acceptor: TlsAcceptor) -> Self {
        Self { listener, acceptor, handshakes: JoinSet::new() }
    }
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, address) = Listener::accept(&mut self.listener), if self.handshakes.len() < HANDSHAKES_AT_ONCE => {
                    let acceptor = self.acceptor.clone();
                    self.handshakes.spawn(async move {
                        Some((timeout(HANDSHAKE_WITHIN, acceptor.accept(stream)).await.ok()?.ok()?, address))
                    });
                }
                Some(ended) = self.handshakes.join_next() => if let Ok(Some(connection)) = ended {
                    return connection;
                },
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}
