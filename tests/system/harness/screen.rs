//! The real binary in a pseudo-terminal, with its screen as a person would see it.

use std::{
    io::{Read, Write},
    path::Path,
    sync::{Arc, Mutex},
};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};
use rustix::process::{Pid, Signal, kill_process};

use super::{
    BINARY, World,
    daemon::{own_home, words},
    eventually, pause,
};

pub struct Screen {
    pub parser: Arc<Mutex<vt100::Parser>>,
    /// Every byte that the program has sent.
    pub raw: Arc<Mutex<Vec<u8>>>,
    pub child: Box<dyn Child + Send + Sync>,
    pub master: Box<dyn MasterPty + Send>,
    keyboard: Box<dyn Write + Send>,
}

pub fn size(cols: u16, rows: u16) -> PtySize {
    PtySize { rows, cols, ..PtySize::default() }
}

impl Screen {
    pub fn open(world: &World, arguments: &str) -> Self {
        Self::of_binary(&world.binary, &world.folder, arguments, &[])
    }

    pub fn start(folder: &Path, arguments: &str, variables: &[(&str, &str)]) -> Self {
        Self::of_binary(BINARY, folder, arguments, variables)
    }

    fn of_binary(binary: &str, folder: &Path, arguments: &str, variables: &[(&str, &str)]) -> Self {
        let pair = native_pty_system().openpty(size(180, 48)).unwrap();
        let mut command = CommandBuilder::new(binary);
        command.args(words(arguments));
        command.cwd(folder);
        ["STOCKROOM_CONFIG", "NO_COLOR", "LC_ALL", "LC_MESSAGES", "LANG"]
            .iter()
            .for_each(|name| command.env_remove(name));
        own_home(folder).iter().for_each(|(name, value)| command.env(name, value));
        variables.iter().for_each(|(name, value)| command.env(name, value));
        let child = pair.slave.spawn_command(command).unwrap();
        let parser = Arc::new(Mutex::new(vt100::Parser::new(48.try_into().unwrap(), 180.try_into().unwrap(), 0)));
        let raw = Arc::<Mutex<Vec<u8>>>::default();
        let mut output = pair.master.try_clone_reader().unwrap();
        let shown = parser.clone();
        let sent = raw.clone();
        std::thread::spawn(move || {
            let mut buffer = [0; 1 << 14];
            while let Ok(size @ 1..) = output.read(&mut buffer) {
                sent.lock().unwrap().extend(&buffer[..size]);
                shown.lock().unwrap().process(&buffer[..size]);
            }
        });
        Self { parser, raw, child, keyboard: pair.master.take_writer().unwrap(), master: pair.master }
    }

    pub fn resized(self, cols: u16, rows: u16) -> Self {
        self.parser.lock().unwrap().screen_mut().set_size(rows.try_into().unwrap(), cols.try_into().unwrap());
        self.master.resize(size(cols, rows)).unwrap();
        self
    }

    pub fn text(&self) -> String {
        self.parser.lock().unwrap().screen().contents()
    }

    pub fn send(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.send(keys);
        pause(40);
        self
    }

    #[track_caller]
    pub fn shows(&mut self, wanted: &str) -> &mut Self {
        eventually(wanted, || Some(self.text()).filter(|text| !text.contains(wanted)).map_or(Ok(()), Err));
        self
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.child.process_id().unwrap() as i32).unwrap(), signal).unwrap();
    }

    pub fn exit_code(&mut self) -> u32 {
        eventually("an exit", || self.child.try_wait().unwrap().ok_or("it is running")).exit_code()
    }

    /// Line editing is on, and the screen, the cursor, the mouse and pasting are as a shell expects.
    pub fn is_restored(&self) -> bool {
        let parser = self.parser.lock().unwrap();
        let screen = parser.screen();
        let modes = format!("{:?}", self.master.get_termios().unwrap().local_flags);
        let taken = screen.alternate_screen() || screen.hide_cursor() || screen.bracketed_paste();
        modes.contains("ICANON") && !taken && screen.mouse_protocol_mode() == vt100::MouseProtocolMode::None
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            self.signal(Signal::KILL);
            self.child.wait().ok();
        }
    }
}
