//! What goes wrong with terminals, and with the network under a console.

use std::{net::TcpListener, process::Command, sync::Arc};

use portable_pty::{CommandBuilder, native_pty_system};
use rustix::process::Signal;

use crate::harness::{
    BINARY, Database, World,
    daemon::succeed,
    eventually, pause,
    proxy::{Wire, through},
    screen::{Screen, size},
    until,
};

/// Three stores that accept connections and never answer.
fn hung_world() -> (World, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let mut world = World::uninitialised(format!("mysql://app:hunter2@{address}/sale"), &address.to_string());
    world.configure(&format!("redis.url = 'redis://:hunter2@{address}'"));
    (world, listener)
}

#[test]
fn with_every_store_hung_it_draws_answers_keys_idles_and_quits() {
    let (world, _listener) = hung_world();
    let mut console = Screen::open(&world, "");
    console
        .shows("connecting")
        .press("?")
        .shows("next screen")
        .press("?")
        .shows("Cannot read Redis, queue, ledger")
        .shows("no data");
    let sent = || console.raw.lock().unwrap().len();
    let before = sent();
    pause(2_000);
    // A clock that ticks, and no spinner.
    assert!(sent() - before < 2_000, "{} bytes", sent() - before);
    for screen in ["2", "3", "4", "5", "6"] {
        assert!(!console.press(screen).shows(&format!("[{screen} ")).text().contains("hunter2"));
    }
    assert_eq!(console.press("q").exit_code(), 0);
    until("a restored terminal", || console.is_restored());
}

#[test]
fn after_the_network_drops_figures_go_stale_and_come_back_by_themselves() {
    let mut world = World::new(Database::Postgres);
    let wire = Arc::<Wire>::default();
    world.create(1_234, 2);
    let _serve = world.serve_all();
    world.configure(&format!(
        "redis.url = '{}'\nledger.url = '{}'",
        through(&world.redis.url(), &wire),
        through(&world.ledger, &wire)
    ));
    let mut console = Screen::open(&world, "");
    console.shows("Every unit is accounted for");
    wire.go_silent_after(0);
    console
        .shows("Cannot read Redis, ledger")
        .shows("stale ")
        .shows("1,234 total")
        .press("4")
        .shows("unknown")
        .press("1");
    assert!(!console.text().contains("balanced"));
    wire.recover();
    console.shows("Every unit is accounted for");
}

#[test]
fn the_terminal_is_restored_after_sigterm_ctrl_c_and_ctrl_z() {
    let (world, _listener) = hung_world();
    let mut console = Screen::open(&world, "");
    assert!(!console.shows("Overview").is_restored());
    console.press("\x1a");
    until("a restored terminal", || console.is_restored());
    until("a stopped process", || {
        succeed(Command::new("ps").args(["-o", "stat=", "-p", &console.child.process_id().unwrap().to_string()]))
            .contains('T')
    });
    console.signal(Signal::CONT);
    assert!(!console.shows("Thresholds").is_restored());
    console.signal(Signal::TERM);
    assert_eq!(console.exit_code(), 0);
    until("a restored terminal", || console.is_restored());

    let mut console = Screen::open(&world, "");
    assert_eq!(console.shows("Overview").press(":").press("\x03").exit_code(), 0);
    until("a restored terminal", || console.is_restored());
}

#[test]
fn a_key_that_comes_with_a_resize_and_behind_many_others_is_read() {
    let (world, _listener) = hung_world();
    let mut console = Screen::open(&world, "");
    console.shows("Overview");
    assert_eq!(console.resized(80, 24).press(&format!("{}q", "j".repeat(1_500))).exit_code(), 0);
}

#[test]
fn it_exits_when_the_terminal_goes_away_without_a_hang_up() {
    let (world, _listener) = hung_world();
    let pair = native_pty_system().openpty(size(80, 24)).unwrap();
    let mut command = CommandBuilder::new(BINARY);
    command.cwd(&world.folder);
    // Without a controlling terminal, no SIGHUP is sent.
    command.set_controlling_tty(false);
    let mut child = pair.slave.spawn_command(command).unwrap();
    std::io::Read::read_exact(&mut pair.master.try_clone_reader().unwrap(), &mut [0; 1_000]).unwrap();
    drop(pair);
    assert!(eventually("an exit", || child.try_wait().unwrap().ok_or("it is running")).exit_code() <= 1);
}

#[test]
fn quick_resizing_with_a_dialog_open_does_no_harm() {
    let (world, _listener) = hung_world();
    let mut console = Screen::open(&world, "");
    console.shows("Overview").press("n").press("限量款");
    for step in 0..300 {
        console.master.resize(size(step * 7 % 180, step * 3 % 48)).unwrap();
        pause(2);
    }
    console.master.resize(size(180, 48)).unwrap();
    console.shows("限量款").shows("q quit");
}

#[test]
fn read_only_is_enforced_on_the_action_path_and_a_paste_never_confirms() {
    let world = World::new(Database::Sqlite);
    world.create(100, 1);
    let mut console = Screen::open(&world, "--read-only");
    console
        .shows("READ-ONLY")
        .shows("100 total")
        .press("r5\rtest\r")
        .shows("y confirm")
        .press("y")
        .shows("refused in read-only mode");
    assert_eq!(world.json("audit list")[1]["outcome"], "refused");

    let mut console = Screen::open(&world, "");
    console
        .shows("100 total")
        .press("r5\r")
        .press("\x1b[200~one\ny\ny\x1b[201~")
        .shows("one y y")
        .press("\r")
        .shows("y confirm");
    console.press("\x1b[200~y\n\x1b[201~").press("\ry\r");
    pause(300);
    assert!(console.text().contains("y confirm") && world.redis.stock("drop", 1) == 100);
}
