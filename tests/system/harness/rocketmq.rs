//! Real Apache RocketMQ brokers with access control on, and as much of a client as a shop needs.

use std::{
    collections::BTreeMap,
    fs,
    io::{Read, Write},
    net::TcpStream,
    sync::LazyLock,
};

use base64::prelude::*;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};

use super::{
    daemon::{Daemon, folder, free_ports},
    eventually,
    kafka::java_with,
};

pub const ACCESS_KEY: &str = "shop-admin";
pub const SECRET_KEY: &str = "rocket-s3cret";

pub static ROCKETMQ: LazyLock<RocketMq> = LazyLock::new(|| RocketMq::start(5));

pub struct RocketMq {
    pub name_server: u16,
    pub port: u16,
    major: u8,
    _daemons: Vec<Daemon>,
}

fn run(major: u8, class: &str, config: &str) -> Daemon {
    let folder = folder("rocketmq");
    let home = folder.display();
    fs::create_dir(folder.join("conf")).unwrap();
    let accounts = format!(
        "accounts:\n- accessKey: {ACCESS_KEY}\n  secretKey: {SECRET_KEY}\n  admin: true\n  defaultTopicPerm: PUB|SUB\n  defaultGroupPerm: SUB\n"
    );
    for (name, text) in [
        ("own.conf", format!("{config}\nstorePathRootDir={home}/store")),
        ("conf/plain_acl.yml", accounts),
        ("conf/logback_namesrv.xml", "<configuration/>".into()),
        ("conf/logback_broker.xml", "<configuration/>".into()),
    ] {
        fs::write(folder.join(name), text).unwrap();
    }
    let opens = ["java.nio", "sun.nio.ch", "jdk.internal.ref", "jdk.internal.misc"]
        .map(|name| format!("--add-opens java.base/{name}=ALL-UNNAMED"));
    let line = format!(
        "{} -Duser.home={home} -Drocketmq.home.dir={home} org.apache.rocketmq.{class} -c own.conf",
        opens.join(" ")
    );
    let daemon = Daemon::start(&java_with(&format!("rocketmq-{major}"), &line), &folder, "KILL", |_| {});
    eventually("RocketMQ", || daemon.log().contains("boot success").then_some(()).ok_or_else(|| daemon.log()));
    daemon
}

/// Returns its port too.
fn run_broker(major: u8, name_server: u16, settings: &str) -> (Daemon, u16) {
    // A broker also takes the port two below its own, and in 4.x the one above.
    let [_, _, port, ha_port] = free_ports();
    let access = match major {
        4 => "aclEnable=true".into(),
        _ => format!(
            r#"authenticationEnabled=true
            authenticationMetadataProvider=org.apache.rocketmq.auth.authentication.provider.LocalAuthenticationMetadataProvider
            initAuthenticationUser={{"username":"{ACCESS_KEY}","password":"{SECRET_KEY}"}}
            innerClientAuthenticationCredentials={{"accessKey":"{ACCESS_KEY}","secretKey":"{SECRET_KEY}"}}
            authorizationEnabled=true
            authorizationMetadataProvider=org.apache.rocketmq.auth.authorization.provider.LocalAuthorizationMetadataProvider"#
        ),
    };
    let config = format!(
        "brokerName=a\nnamesrvAddr=127.0.0.1:{name_server}\nbrokerIP1=127.0.0.1\nbrokerIP2=127.0.0.1\nbindAddress=127.0.0.1
        listenPort={port}\nhaListenPort={ha_port}\nmappedFileSizeCommitLog=67108864
        mappedFileSizeConsumeQueue=2000000\nmaxHashSlotNum=10000\nmaxIndexNum=400000\ntimerWheelEnable=false
        diskMaxUsedSpaceRatio=95\nbrokerFastFailureEnable=false\nosPageCacheBusyTimeOutMills=30000\n{access}\n{settings}"
    );
    (run(major, "broker.BrokerStartup", &config), port)
}

impl RocketMq {
    pub fn start(major: u8) -> Self {
        Self::with(major, "")
    }

    /// `settings` are further lines of the broker's config.
    pub fn with(major: u8, settings: &str) -> Self {
        let [name_server] = free_ports();
        let names = run(major, "namesrv.NamesrvStartup", &format!("listenPort={name_server}\nbindAddress=127.0.0.1"));
        let (broker, port) = run_broker(major, name_server, settings);
        Self { name_server, port, major, _daemons: vec![broker, names] }
    }

    /// Another broker under the same name server, which ends when it is dropped.
    pub fn second_broker(&self) -> Self {
        let (broker, port) = run_broker(self.major, self.name_server, "brokerName=b");
        Self { port, _daemons: vec![broker], ..*self }
    }

    /// Runs one of RocketMQ's own clients, as `RocketClient.java` describes.
    pub fn java_client(&self, arguments: &str) -> Daemon {
        let folder = folder("client");
        fs::write(folder.join("RocketClient.java"), include_str!("RocketClient.java")).unwrap();
        let line = format!(
            "-Duser.home={} RocketClient.java 127.0.0.1:{} {ACCESS_KEY} {SECRET_KEY} {arguments}",
            folder.display(),
            self.name_server
        );
        let client = Daemon::start(&java_with("rocketmq-5", &line), &folder, "KILL", |_| {});
        eventually("a Java client", || client.log().contains("ready").then_some(()).ok_or_else(|| client.log()));
        client
    }

    pub fn create_topic(&self, topic: &str, queues: u32) {
        let fields = json!({ "topic": topic, "defaultTopic": "TBW102", "readQueueNums": queues, "writeQueueNums": queues, "perm": 6, "topicFilterType": "SINGLE_TAG", "order": false });
        Client::to(self.port).succeed(17, fields, b"");
        eventually("a route", || {
            Some(Client::to(self.name_server).call(105, json!({ "topic": topic }), b"").0)
                .filter(|answer| answer["code"] != 0)
                .map_or(Ok(()), Err)
        });
    }
}

pub struct Client(TcpStream);

impl Client {
    pub fn to(port: u16) -> Self {
        let link = TcpStream::connect(("127.0.0.1", port)).unwrap();
        link.set_nodelay(true).unwrap();
        Self(link)
    }

    pub fn call(&mut self, code: i32, fields: Value, body: &[u8]) -> (Value, Vec<u8>) {
        let text =
            |(name, value): (&String, &Value)| (name.clone(), value.as_str().map_or(value.to_string(), Into::into));
        let mut fields: BTreeMap<String, String> = fields.as_object().unwrap().iter().map(text).collect();
        fields.insert("AccessKey".into(), ACCESS_KEY.into());
        let signed = [fields.values().cloned().collect::<String>().as_bytes(), body].concat();
        let mac = Hmac::<sha1::Sha1>::new_from_slice(SECRET_KEY.as_bytes()).unwrap().chain_update(signed);
        fields.insert("Signature".into(), BASE64_STANDARD.encode(mac.finalize().into_bytes()));
        let header =
            json!({ "code": code, "language": "JAVA", "version": 401, "opaque": 1, "flag": 0, "extFields": fields })
                .to_string();
        let lengths = [4 + header.len() + body.len(), header.len()].map(|length| (length as u32).to_be_bytes());
        self.0.write_all(&[&lengths.concat(), header.as_bytes(), body].concat()).unwrap();
        let [all, header] = [(); 2].map(|()| {
            let mut length = [0; 4];
            self.0.read_exact(&mut length).unwrap();
            u32::from_be_bytes(length) as usize
        });
        let mut frame = vec![0; all - 4];
        self.0.read_exact(&mut frame).unwrap();
        (serde_json::from_slice(&frame[..header]).unwrap(), frame.split_off(header))
    }

    pub fn succeed(&mut self, code: i32, fields: Value, body: &[u8]) -> Value {
        let mut answer = self.call(code, fields, body).0;
        assert_eq!(answer["code"], 0, "{answer}");
        answer["extFields"].take()
    }

    /// Returns its place in the commit log. `flag` 1 says that the body is zlib.
    pub fn send(&mut self, topic: &str, queue: u32, flag: u32, body: &[u8]) -> u64 {
        self.send_tagged(topic, "order", queue, flag, body)
    }

    pub fn send_tagged(&mut self, topic: &str, tag: &str, queue: u32, flag: u32, body: &[u8]) -> u64 {
        let fields = json!({
            "producerGroup": "shop", "topic": topic, "defaultTopic": "TBW102", "defaultTopicQueueNums": 1, "queueId": queue, "sysFlag": flag,
            "bornTimestamp": chrono::Utc::now().timestamp_millis(), "flag": 0, "properties": format!("TAGS\u{1}{tag}\u{2}"),
        });
        u64::from_str_radix(&self.succeed(10, fields, body)["msgId"].as_str().unwrap()[16..], 16).unwrap()
    }

    /// The messages as they are stored, and the offset after them.
    pub fn pull(&mut self, topic: &str, group: &str, queue: u32, from: u64, most: usize) -> (Vec<u8>, u64) {
        let fields = json!({
            "consumerGroup": group, "topic": topic, "queueId": queue, "queueOffset": from, "maxMsgNums": most, "sysFlag": 4,
            "commitOffset": 0, "suspendTimeoutMillis": 0, "subscription": "*", "subVersion": 0, "expressionType": "TAG",
        });
        let (answer, body) = self.call(11, fields, b"");
        (body, answer["extFields"]["nextBeginOffset"].as_str().unwrap_or_else(|| panic!("{answer}")).parse().unwrap())
    }

    pub fn commit(&mut self, topic: &str, group: &str, queue: u32, offset: u64) {
        self.succeed(
            15,
            json!({ "consumerGroup": group, "topic": topic, "queueId": queue, "commitOffset": offset }),
            b"",
        );
    }

    /// A `level` of -1 makes it a dead letter.
    pub fn send_back(&mut self, topic: &str, group: &str, place: u64, level: i32) {
        let fields = json!({ "offset": place, "group": group, "delayLevel": level, "originTopic": topic, "unitMode": false, "maxReconsumeTimes": 16 });
        self.succeed(36, fields, b"");
    }
}
