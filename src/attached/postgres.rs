//! Gives a PostgreSQL session the same settings as a session of the team's own client.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::FutureExt;
use sqlx::{
    Executor, PgConnection, Row,
    postgres::{PgConnectOptions, PgRow, PgSslMode},
};
use tokio_postgres::{SimpleQueryMessage, config::SslMode};

use crate::config::shard_url::ShardUrl;

const ANSWER_WITHIN: Duration = Duration::from_millis(1_500);
const OF_ROLE_OR_DATABASE: &str = "SELECT substr(item, 10) FROM pg_db_role_setting, unnest(setconfig) item \
    WHERE lower(item) LIKE 'timezone=%' AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = session_user)) \
    AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database())) \
    ORDER BY setrole = 0, setdatabase = 0 LIMIT 1";

/// Quotes text as an `E'…'` literal, which means the same whatever `standard_conforming_strings` is.
pub fn literal(text: &str) -> String {
    format!(" E'{}' ", text.replace('\0', "").replace('\\', "\\\\").replace('\'', "''"))
}

/// The statements that follow a `BEGIN`.
pub fn settings(zone: Option<&str>, schema: Option<&str>) -> String {
    let set =
        |(name, value): (&str, Option<&str>)| Some(format!("; SELECT set_config('{name}', {}, true)", literal(value?)));
    [("TimeZone", zone), ("search_path", schema)].into_iter().filter_map(set).collect()
}

/// Asks the server for its time zone, using a driver that sets none. It connects at least as strictly as `options`.
async fn ask_server(options: &PgConnectOptions, shard: &ShardUrl) -> Result<String> {
    let url = url::Url::parse(shard.url.expose())?;
    let mut config = tokio_postgres::Config::new();
    config.port(options.get_port()).user(options.get_username()).application_name("stockroom");
    match options.get_socket() {
        Some(socket) => config.host_path(socket),
        None => config.host(options.get_host().trim_matches(['[', ']'])),
    };
    options.get_database().into_iter().for_each(|name| _ = config.dbname(name));
    options.get_options().into_iter().for_each(|given| _ = config.options(given));
    let in_url = url.password().map(|password| percent_encoding::percent_decode_str(password).collect::<Vec<u8>>());
    let password = shard.password.as_ref().map(|password| password.expose().into()).or(in_url);
    password
        .or(std::env::var("PGPASSWORD").ok().map(Into::into))
        .into_iter()
        .for_each(|password| _ = config.password(password));
    let mode = options.get_ssl_mode();
    config.ssl_mode(match mode {
        PgSslMode::Disable => SslMode::Disable,
        PgSslMode::Allow | PgSslMode::Prefer => SslMode::Prefer,
        _ => SslMode::Require,
    });
    let mut tls = native_tls::TlsConnector::builder();
    let root = url.query_pairs().find(|(name, _)| ["sslrootcert", "ssl-root-cert", "ssl-ca"].contains(&name.as_ref()));
    if let Some((_, path)) = &root {
        tls.add_root_certificate(native_tls::Certificate::from_pem(&std::fs::read(path.as_ref())?)?);
    }
    tls.danger_accept_invalid_certs(root.is_none() && !matches!(mode, PgSslMode::VerifyCa | PgSslMode::VerifyFull));
    tls.danger_accept_invalid_hostnames(!matches!(mode, PgSslMode::VerifyFull));
    let (client, connection) = config.connect(postgres_native_tls::MakeTlsConnector::new(tls.build()?)).await?;
    tokio::spawn(connection.boxed());
    let zone = |answer: SimpleQueryMessage| match answer {
        SimpleQueryMessage::Row(row) => row.get(0).map(Into::into),
        _ => None,
    };
    client.simple_query("SHOW TimeZone").await?.into_iter().find_map(zone).context("it gave no time zone")
}

/// sqlx sets every session to UTC, and no catalogue shows a zone that was given on the server's command line. So the
/// server is asked on a connection of its own. The catalogues answer where that cannot log in, as with a client certificate.
pub async fn time_zone(
    link: &mut PgConnection,
    options: &PgConnectOptions,
    shard: &ShardUrl,
) -> sqlx::Result<Option<String>> {
    if let Ok(Ok(zone)) = tokio::time::timeout(ANSWER_WITHIN, ask_server(options, shard)).await {
        return Ok(Some(zone));
    }
    // `initdb` gives the log the same zone as the sessions.
    let row = match link.fetch_optional(OF_ROLE_OR_DATABASE).await? {
        None => link.fetch_optional("SHOW log_timezone").await?,
        found => found,
    };
    row.map(|row: PgRow| row.try_get_unchecked(0)).transpose()
}
