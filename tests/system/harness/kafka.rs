//! Real Apache Kafka brokers, from the jars that `scripts/test` fetches.

use std::{fs, path::PathBuf, process::Command, sync::LazyLock, time::Duration};

use rdkafka::{
    ClientConfig, Message as _, Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    client::DefaultClientContext,
    consumer::{BaseConsumer, CommitMode, Consumer},
    message::{Header, OwnedHeaders, OwnedMessage},
    producer::{FutureProducer, FutureRecord},
};

use super::{
    block,
    daemon::{Daemon, TLS, folder, free_port, succeed, words},
    eventually, until,
};

pub const PATIENCE: Duration = Duration::from_secs(20);
pub const PASSWORD: &str = "kafka-s3cret";

/// All but the first have only the rights that a test gives them.
const USERS: [&str; 8] = ["app", "duty", "gateway", "relay", "writer", "keeper", "viewer", "operator"];
pub static KAFKA: LazyLock<Kafka> = LazyLock::new(|| Kafka::start(None));

pub struct Kafka {
    port: u16,
    /// TLS with SASL, for the user `app`.
    pub secure_port: u16,
    controller_port: u16,
    folder: PathBuf,
    pub daemon: Option<Daemon>,
}

pub fn java(arguments: &str) -> Vec<String> {
    java_with("kafka", arguments)
}

pub fn java_with(project: &str, arguments: &str) -> Vec<String> {
    let jars = std::env::var("STOCKROOM_JARS").expect("run the tests with scripts/test, which fetches the brokers");
    let mut command = words(
        "java -Xmx512m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Dorg.slf4j.simpleLogger.defaultLogLevel=warn -cp",
    );
    command.push(format!("{jars}/{project}/*"));
    command.extend(words(arguments));
    command
}

impl Kafka {
    /// A cluster of one, or a second broker for `first`.
    pub fn start(first: Option<&Self>) -> Self {
        let folder = folder("kafka");
        let port = free_port();
        let secure_port = free_port();
        let controller_port = first.map_or_else(free_port, |first| first.controller_port);
        let pem = ["key.pem", "cert.pem"].map(|name| fs::read_to_string(TLS.join(name)).unwrap());
        fs::write(folder.join("keystore.pem"), pem.concat()).unwrap();
        let clients = format!("PLAINTEXT://127.0.0.1:{port},SECURE://127.0.0.1:{secure_port}");
        let node = match first {
            None => format!(
                "node.id=1\nprocess.roles=broker,controller\nlisteners={clients},CONTROLLER://127.0.0.1:{controller_port}"
            ),
            Some(_) => format!("node.id=2\nprocess.roles=broker\nlisteners={clients}"),
        };
        let logins = USERS.map(|user| format!("user_{user}=\"{PASSWORD}\"")).join(" ");
        let settings = format!(
            "{node}
            advertised.listeners={clients}
            controller.quorum.voters=1@127.0.0.1:{controller_port}
            controller.listener.names=CONTROLLER
            inter.broker.listener.name=PLAINTEXT
            listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SECURE:SASL_SSL
            ssl.keystore.type=PEM
            ssl.keystore.location=keystore.pem
            listener.name.secure.sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256
            listener.name.secure.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required {logins};
            listener.name.secure.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
            authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
             super.users=User:ANONYMOUS;User:app
             log.dirs=data
            log.cleaner.enable=false
            offsets.topic.replication.factor=1
            offsets.topic.num.partitions=1
            transaction.state.log.replication.factor=1
            transaction.state.log.min.isr=1
            transaction.state.log.num.partitions=1
            broker.session.timeout.ms=6000
            broker.heartbeat.interval.ms=500
            group.initial.rebalance.delay.ms=0"
        );
        fs::write(folder.join("server.properties"), settings).unwrap();
        let scram = if first.is_none() {
            format!("--add-scram SCRAM-SHA-256=[name=app,password={PASSWORD}]")
        } else {
            String::new()
        };
        let format =
            java(&format!("kafka.tools.StorageTool format -t c3RvY2tyb29tLXRlc3RzIQ -c server.properties {scram}"));
        succeed(Command::new(&format[0]).args(&format[1..]).current_dir(&folder));
        let mut kafka = Self { port, secure_port, controller_port, folder, daemon: None };
        kafka.restart();
        kafka
    }

    pub fn restart(&mut self) {
        self.daemon = None;
        self.daemon = Some(
            Daemon::start(&java("kafka.Kafka server.properties"), &self.folder, "KILL", |_| {}).listening(self.port),
        );
        let client: BaseConsumer = client(&self.brokers(), "readiness").create().unwrap();
        let is_listed =
            |all: rdkafka::metadata::Metadata| all.brokers().iter().any(|broker| broker.port() == i32::from(self.port));
        eventually("a broker", || {
            client.fetch_metadata(None, Duration::from_secs(1)).is_ok_and(is_listed).then_some(()).ok_or("")
        });
    }

    pub fn brokers(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }
}

fn client(brokers: &str, group: &str) -> ClientConfig {
    ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .set("group.id", group)
        .set("enable.auto.commit", "false")
        .clone()
}

/// A topic, and a group of the same name.
#[derive(Clone)]
pub struct Topic {
    pub brokers: String,
    pub name: String,
}

impl Topic {
    pub fn settings(&self) -> ClientConfig {
        client(&self.brokers, &self.name)
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.settings().set("allow.auto.create.topics", "false").create().unwrap()
    }

    pub fn produce(&self, partition: i32, payloads: &[&[u8]]) {
        self.produce_as(None, partition, payloads);
    }

    /// With the header that names the deployment which sent them.
    pub fn produce_as(&self, deployment: Option<&str>, partition: i32, payloads: &[&[u8]]) {
        let producer: FutureProducer = self.settings().create().unwrap();
        let send = |payload: &&[u8]| {
            let mut record = FutureRecord::<(), _>::to(&self.name).partition(partition).payload(*payload);
            record.headers = deployment
                .map(|id| OwnedHeaders::new().insert(Header { key: "stockroom-deployment", value: Some(id) }));
            producer.send_result(record).unwrap()
        };
        for delivery in payloads.iter().map(send).collect::<Vec<_>>() {
            block(delivery).unwrap().unwrap();
        }
    }

    pub fn changes(&self) -> Self {
        Self { name: format!("{}.changes", self.name), ..self.clone() }
    }

    pub fn create(&self, partitions: i32, settings: &[(&str, &str)]) {
        let topic = settings
            .iter()
            .fold(NewTopic::new(&self.name, partitions, TopicReplication::Fixed(1)), |topic, (key, value)| {
                topic.set(key, value)
            });
        eventually("a new topic", || {
            block(self.admin().create_topics([&topic], &AdminOptions::new()))
                .unwrap()
                .remove(0)
                .map_err(|failure| failure.1)
        });
    }

    /// Returns once the broker has forgotten it, and what its groups had committed.
    pub fn delete(&self) {
        block(self.admin().delete_topics(&[&self.name], &AdminOptions::new())).unwrap().remove(0).unwrap();
        for group in [self.name.clone(), format!("{}.deployment", self.name)] {
            let consumer: BaseConsumer = client(&self.brokers, &group).create().unwrap();
            until("no commit", || {
                let commits =
                    consumer.committed_offsets(self.offsets((0..4).map(|partition| (partition, 0))), PATIENCE).unwrap();
                commits.elements().iter().all(|commit| commit.offset() == Offset::Invalid)
            });
        }
    }

    /// Every message, partition by partition.
    pub fn messages(&self) -> Vec<OwnedMessage> {
        let consumer: BaseConsumer = self.settings().set("fetch.wait.max.ms", "10").create().unwrap();
        let partitions =
            consumer.fetch_metadata(Some(&self.name), PATIENCE).unwrap().topics()[0].partitions().len() as i32;
        let count: i64 = (0..partitions)
            .map(|partition| consumer.fetch_watermarks(&self.name, partition, PATIENCE).unwrap().1)
            .sum();
        consumer.assign(&self.offsets((0..partitions).map(|partition| (partition, 0)))).unwrap();
        let mut all: Vec<OwnedMessage> =
            (0..count).map(|_| consumer.poll(PATIENCE).unwrap().unwrap().detach()).collect();
        all.sort_by_key(|message| (message.partition(), message.offset()));
        all
    }

    /// With their keys and headers.
    pub fn copy_in(&self, messages: &[OwnedMessage]) {
        let producer: FutureProducer = self.settings().set("max.in.flight", "1").create().unwrap();
        let send = |message: &OwnedMessage| {
            let mut record = FutureRecord::to(&self.name)
                .partition(message.partition())
                .key(message.key().unwrap())
                .payload(message.payload().unwrap());
            record.headers = message.headers().cloned();
            producer.send_result(record).unwrap()
        };
        messages
            .iter()
            .map(send)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|delivery| _ = block(delivery).unwrap().unwrap());
    }

    pub fn offsets(&self, offsets: impl IntoIterator<Item = (i32, i64)>) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            list.add_partition_offset(&self.name, partition, Offset::Offset(offset)).unwrap();
        }
        list
    }

    /// Works once the group has no members.
    pub fn commit(&self, offsets: impl IntoIterator<Item = (i32, i64)>) {
        self.commit_as(&self.name, offsets);
    }

    pub fn commit_as(&self, group: &str, offsets: impl IntoIterator<Item = (i32, i64)>) {
        let consumer: BaseConsumer = client(&self.brokers, group).create().unwrap();
        let list = self.offsets(offsets);
        eventually("a commit", || consumer.commit(&list, CommitMode::Sync));
    }
}
