//! Child processes and the ports that they listen on.

use std::{
    fs::File,
    ops::Range,
    process::{Child, Command},
};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tokio::net::TcpSocket;

/// Below the ephemeral range, so that no outgoing connection takes the port of a stopped server.
const PORTS: Range<u16> = 12_000..32_000;
const BLOCK: u16 = 200;

/// A port that no other test, in this process or another, is given.
pub fn free_port() -> u16 {
    static RESERVED: Mutex<(Vec<File>, Range<u16>)> = Mutex::new((Vec::new(), 0..0));
    let (locks, ports) = &mut *RESERVED.lock();
    loop {
        if let Some(port) = ports.find(|port| is_free(*port)) {
            return port;
        }
        let reserve = |first: u16| {
            let lock = File::create(std::env::temp_dir().join(format!("dlock-ports-{first}"))).ok()?;
            lock.try_lock().ok().map(|()| (lock, first))
        };
        let (lock, first) = PORTS.step_by(BLOCK.into()).find_map(reserve).expect("a free block of ports");
        locks.push(lock);
        *ports = first..first + BLOCK;
    }
}

/// It does not listen, since a child that another thread is starting would keep the port for a moment.
fn is_free(port: u16) -> bool {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(([127, 0, 0, 1], port).into()).is_ok()
}

/// A child that is killed when this is dropped.
pub struct Process(pub Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let program = command.get_program().to_owned();
        Self(
            command
                .spawn()
                .unwrap_or_else(|error| panic!("cannot start {program:?}; see tests/run.sh: {error}")),
        )
    }

    pub fn freeze(&self) {
        kill_process(Pid::from_child(&self.0), Signal::STOP).unwrap();
    }

    pub fn thaw(&self) {
        kill_process(Pid::from_child(&self.0), Signal::CONT).unwrap();
    }

    pub fn terminate(&self) {
        kill_process(Pid::from_child(&self.0), Signal::TERM).unwrap();
    }

    pub fn kill(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
