//! A real RabbitMQ with its management API, and users with the least rights for watching and for moving dead letters.

use std::{fs, path::Path, sync::LazyLock};

use lapin::{Channel, Connection, ConnectionProperties};
use serde_json::json;

use super::{
    block,
    daemon::{Daemon, folder, free_ports, words},
    eventually,
};

pub const PASSWORD: &str = "rabbit-s3cret";

pub static RABBITMQ: LazyLock<RabbitMq> = LazyLock::new(RabbitMq::start);

pub struct RabbitMq {
    pub port: u16,
    pub management: u16,
    _daemons: [Daemon; 2],
}

impl RabbitMq {
    fn start() -> Self {
        let folder = folder("rabbitmq");
        let home = folder.display();
        let [port, management, mapper, distribution] = free_ports();
        let config = format!(
            "listeners.tcp.1 = 127.0.0.1:{port}\nmanagement.tcp.ip = 127.0.0.1\nmanagement.tcp.port = {management}\n\
             distribution.listener.interface = 127.0.0.1\nload_definitions = {home}/users.json\n"
        );
        let may = |user: &str, what: &str| json!({ "user": user, "vhost": "/", "configure": what, "write": what, "read": what });
        let users = json!({
            "vhosts": [{ "name": "/" }],
            "users": [{ "name": "shop", "password": "shop", "tags": "" }, { "name": "monitor", "password": PASSWORD, "tags": "management" },
                { "name": "duty", "password": "duty", "tags": "management" }],
            "permissions": [may("shop", ".*"), may("monitor", "^$"),
                { "user": "duty", "vhost": "/", "configure": "^$", "write": "^amq\\.default$", "read": "^dead\\." }],
        });
        for (name, text) in [
            ("rabbitmq.conf", config),
            ("plugins", "[rabbitmq_management].".into()),
            ("env", String::new()),
            ("users.json", users.to_string()),
        ] {
            fs::write(folder.join(name), text).unwrap();
        }
        let names = Daemon::start(&words(&format!("epmd -port {mapper} -address 127.0.0.1")), &folder, "KILL", |_| {})
            .listening(mapper);
        // The one on Debian's PATH switches to another user.
        let packaged = "/usr/lib/rabbitmq/bin/rabbitmq-server";
        let program = if Path::new(packaged).exists() { packaged } else { "rabbitmq-server" };
        let server = Daemon::start(&[program.into()], &folder, "TERM", |command| {
            command.env("HOME", &folder).env("ERL_EPMD_PORT", mapper.to_string()).env("ERL_EPMD_ADDRESS", "127.0.0.1");
            for (name, value) in [
                ("DIST_PORT", distribution.to_string()),
                ("NODENAME", "test@localhost".into()),
                ("CONF_ENV_FILE", format!("{home}/env")),
                ("CONFIG_FILE", format!("{home}/rabbitmq.conf")),
                ("ENABLED_PLUGINS_FILE", format!("{home}/plugins")),
                ("MNESIA_BASE", format!("{home}/data")),
                ("LOG_BASE", format!("{home}/log")),
                ("SERVER_ADDITIONAL_ERL_ARGS", "+S 1:1 +sbwt none -start_epmd false".into()),
            ] {
                command.env(format!("RABBITMQ_{name}"), value);
            }
        });
        eventually("RabbitMQ", || server.log().contains("completed with").then_some(()).ok_or_else(|| server.log()));
        Self { port, management, _daemons: [server.listening(port), names] }
    }

    pub fn channel(&self) -> (Connection, Channel) {
        let url = format!("amqp://shop:shop@127.0.0.1:{}/%2f", self.port);
        let connection = eventually("a login", || block(Connection::connect(&url, ConnectionProperties::default())));
        let channel = block(connection.create_channel()).unwrap();
        (connection, channel)
    }
}
