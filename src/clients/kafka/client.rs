//! What all Kafka clients share: settings, error messages, and a way to be dropped that cannot block.

use std::{ops::Deref, sync::Arc};

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use rdkafka::{
    ClientConfig, ClientContext,
    config::{FromClientConfigAndContext, RDKafkaLogLevel},
    consumer::ConsumerContext,
    error::{KafkaError, RDKafkaErrorCode},
};

use crate::{
    config::stores::Kafka,
    domain::no_answer::{NoAnswer, Store},
};

type Pairs<'a> = &'a [(&'a str, &'a str)];

/// The user's properties override `defaults`, and never `fixed`, on which correctness rests.
pub fn settings(config: &Kafka, defaults: Pairs<'_>, fixed: Pairs<'_>) -> ClientConfig {
    let mut settings = ClientConfig::new();
    settings.set("bootstrap.servers", &config.brokers).set("client.id", "stockroom");
    settings.set("reconnect.backoff.max.ms", "1000").set_log_level(RDKafkaLogLevel::Error);
    let owned = |pair: &(&str, &str)| (pair.0.to_owned(), pair.1.to_owned());
    settings.extend(defaults.iter().map(owned));
    settings.extend(config.properties().into_iter().map(|(key, value)| (key, value.expose().to_owned())));
    settings.extend(fixed.iter().map(owned));
    // Otherwise merely watching a deleted topic would bring it back, with the wrong settings.
    settings.set("allow.auto.create.topics", "false");
    settings
}

/// rdkafka's own message quotes the value, which may be a password.
pub fn bad_settings(error: KafkaError) -> anyhow::Error {
    match error {
        KafkaError::ClientConfig(_, why, key, value) if !value.is_empty() => {
            anyhow!("[kafka.properties] {key}: {}", why.replace(&format!("\"{value}\""), "(hidden)"))
        }
        other => anyhow!("[kafka.properties]: {other}"),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoTopic(String);

/// Keeps librdkafka's latest error. A failed call says only "transport failure", and this gives the reason.
#[derive(Clone, Default)]
pub struct LastError(Arc<Mutex<Option<String>>>);

impl ClientContext for LastError {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka {facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *self.0.lock() = Some(reason.split(" (after ").next().unwrap_or(reason).to_owned());
        }
    }
}

impl ConsumerContext for LastError {}

impl LastError {
    pub fn forget(&self) {
        self.0.lock().take();
    }

    pub fn explain(&self, config: &Kafka, error: &KafkaError) -> anyhow::Error {
        let brokers = &config.brokers;
        let topic = &config.topic;
        match (error.rdkafka_error_code(), self.0.lock().as_ref()) {
            (Some(RDKafkaErrorCode::UnknownTopicOrPartition | RDKafkaErrorCode::UnknownTopic), _) => {
                NoTopic(format!("Kafka at {brokers} has no topic {topic}: run `stockroom init`")).into()
            }
            (_, Some(last_error)) => NoAnswer::new(Store::Kafka, brokers, last_error).into(),
            (Some(code), None) => anyhow!("Kafka at {brokers} failed: {code}"),
            (None, None) => anyhow!("Kafka at {brokers} failed: {error}"),
        }
    }
}

/// A client that is dropped on its own thread, because dropping can block forever while the broker is down.
pub struct Client<T: Send + Sync + 'static> {
    inner: Arc<T>,
    pub last_error: LastError,
    _dropping: std::sync::mpsc::Sender<()>,
}

impl<T: FromClientConfigAndContext<LastError> + Send + Sync + 'static> Client<T> {
    pub fn create(settings: &ClientConfig) -> Result<Self> {
        let last_error = LastError::default();
        let inner: Arc<T> = Arc::new(settings.create_with_context(last_error.clone()).map_err(bad_settings)?);
        let (dropping, dropped) = std::sync::mpsc::channel::<()>();
        let last = inner.clone();
        std::thread::spawn(move || {
            dropped.recv().ok();
            drop(last);
        });
        Ok(Self { inner, last_error, _dropping: dropping })
    }
}

impl<T: Send + Sync + 'static> Deref for Client<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

/// A value that is made at first use and then shared.
pub struct Lazy<T>(Arc<Mutex<Option<Arc<T>>>>);

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for Lazy<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Lazy<T> {
    pub fn get(&self, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let mut slot = self.0.lock();
        match &*slot {
            Some(made) => Ok(made.clone()),
            None => Ok(slot.insert(Arc::new(make()?)).clone()),
        }
    }

    pub fn reset(&self) {
        self.0.lock().take();
    }
}
