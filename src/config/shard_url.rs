//! An attached database's URL as people copy it from their application: each parameter is honoured, known to be
//! harmless, or refused by name.

use anyhow::{Result, anyhow, bail};
use url::Url;

use super::{dialect::Dialect, secret::Secret, stores::DatabaseUrl};

const MYSQL_DRIVER: &[&str] = &[
    "sslmode",
    "ssl-mode",
    "sslca",
    "ssl-ca",
    "sslcert",
    "ssl-cert",
    "sslkey",
    "ssl-key",
    "tls-sni-servername",
    "charset",
    "collation",
    "statement-cache-capacity",
    "socket",
];
const POSTGRES_DRIVER: &[&str] = &[
    "sslmode",
    "ssl-mode",
    "sslrootcert",
    "ssl-root-cert",
    "ssl-ca",
    "sslcert",
    "ssl-cert",
    "sslkey",
    "ssl-key",
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "options",
    "statement-cache-capacity",
];

/// These parameters only tune a client's decoding, pooling or timeouts. They do not affect what a statement sees.
const HARMLESS: &[&str] = &[
    "servertimezone",
    "connectiontimezone",
    "useunicode",
    "characterencoding",
    "charactersetresults",
    "autoreconnect",
    "failoverreadonly",
    "maxreconnects",
    "allowpublickeyretrieval",
    "allowmultiqueries",
    "rewritebatchedstatements",
    "rewritebatchedinserts",
    "zerodatetimebehavior",
    "tinyint1isbit",
    "transformedbitisboolean",
    "useaffectedrows",
    "cacheprepstmts",
    "prepstmtcachesize",
    "prepstmtcachesqllimit",
    "useserverprepstmts",
    "usecursorfetch",
    "uselegacydatetimecode",
    "usejdbccomplianttimezoneshift",
    "nullcatalogmeanscurrent",
    "createdatabaseifnotexist",
    "useinformationschema",
    "connecttimeout",
    "sockettimeout",
    "logintimeout",
    "connect_timeout",
    "tcpkeepalive",
    "timeout",
    "readtimeout",
    "writetimeout",
    "parsetime",
    "loc",
    "interpolateparams",
    "multistatements",
    "applicationname",
    "application_name",
    "preparethreshold",
    "stringtype",
    "binarytransfer",
    "pgbouncer",
    "connection_limit",
    "pool_timeout",
];

#[derive(Debug, Default)]
pub struct Session {
    pub time_zone: Option<String>,
    pub schema: Option<String>,
}

/// What the driver takes, and what must be set in each transaction.
pub struct ShardUrl {
    pub url: Secret,
    pub password: Option<Secret>,
    pub user: Option<String>,
    pub session: Session,
}

impl DatabaseUrl {
    pub fn for_shard(&self) -> Result<ShardUrl> {
        let dialect = self.dialect();
        let mut shard = ShardUrl { url: self.0.clone(), password: None, user: None, session: Session::default() };
        if dialect == Dialect::Sqlite {
            return Ok(shard);
        }
        let is_mysql = dialect == Dialect::MySql;
        let mut url = Url::parse(self.0.expose()).map_err(|error| anyhow!("the database URL is wrong: {error}"))?;
        let mut kept: Vec<(String, String)> = Vec::new();
        let mut implied_tls = None;
        for (typed, value) in url.query_pairs() {
            let key = typed.to_lowercase();
            let is_on = value.eq_ignore_ascii_case("true");
            match key.as_str() {
                "user" | "username" => shard.user = Some(value.into()),
                "password" => shard.password = Some(value.into_owned().into()),
                "timezone" | "time-zone" | "time_zone" => shard.session.time_zone = Some(value.into()),
                "currentschema" | "search_path" | "schema" if !is_mysql => shard.session.schema = Some(value.into()),
                "usessl" | "ssl" => implied_tls = implied_tls.max(Some(u8::from(is_on))),
                "requiressl" => implied_tls = implied_tls.max(is_on.then_some(1)),
                "verifyservercertificate" => implied_tls = implied_tls.max(is_on.then_some(2)),
                _ if is_mysql && MYSQL_DRIVER.contains(&key.as_str()) => kept.push((key, value.into())),
                _ if !is_mysql && (POSTGRES_DRIVER.contains(&key.as_str()) || key.starts_with("options[")) => {
                    kept.push((key, value.into()))
                }
                _ if HARMLESS.contains(&key.as_str()) => {}
                _ => bail!("the database URL has the parameter {typed}, which Stockroom cannot honour: take it out"),
            }
        }
        if let Some(level) = implied_tls.filter(|_| kept.iter().all(|(key, _)| key.replace('-', "") != "sslmode")) {
            let modes =
                if is_mysql { ["disabled", "required", "verify_ca"] } else { ["disable", "require", "verify-ca"] };
            kept.push(("sslmode".into(), modes[usize::from(level)].into()));
        }
        url.query_pairs_mut().clear().extend_pairs(kept);
        shard.url = String::from(url).into();
        Ok(shard)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(url: &str) -> Result<ShardUrl> {
        DatabaseUrl::try_from(Secret::from(url.to_owned())).unwrap().for_shard()
    }

    #[test]
    fn a_java_url_gives_its_login_and_its_tls_and_an_unknown_parameter_is_named_without_its_value() {
        let shard = read("jdbc:mysql://h/shop?user=reader&password=p@w&serverTimezone=UTC&useSSL=true").unwrap();
        assert_eq!(shard.url.expose(), "mysql://h/shop?sslmode=required");
        assert_eq!((shard.user.as_deref(), shard.password.unwrap().expose()), (Some("reader"), "p@w"));
        let refusal = read("mysql://h/shop?sessionVariables=s3cret").err().unwrap().to_string();
        assert!(refusal.contains("sessionVariables") && !refusal.contains("s3cret"), "{refusal}");
    }
}
