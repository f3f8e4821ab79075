//! A TCP relay, as a load balancer or a network that fails.

use std::{
    collections::VecDeque,
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

pub struct Relay {
    pub port: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    targets: Mutex<VecDeque<u16>>,
    preamble: Mutex<Vec<u8>>,
    generation: AtomicU32,
    /// The bytes a second that each connection carries in each direction; 0 for no limit.
    rate: AtomicU32,
    sockets: Mutex<Vec<Weak<TcpStream>>>,
}

impl Relay {
    pub fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), shared: Arc::default() };
        relay.lead_to(&[target]);
        let shared = relay.shared.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                shared.join(near);
            }
        });
        relay
    }

    /// Sends new connections to these ports in turn. Open ones stay where they are.
    pub fn lead_to(&self, targets: &[u16]) {
        *self.shared.targets.lock().unwrap() = targets.iter().copied().collect();
    }

    /// Sends `bytes` first on each new connection, as a load balancer sends its PROXY protocol header.
    pub fn begin_with(&self, bytes: impl AsRef<[u8]>) {
        *self.shared.preamble.lock().unwrap() = bytes.as_ref().to_vec();
    }

    /// Makes the link slow for new connections.
    pub fn slowed_to(self, bytes_per_second: u32) -> Self {
        self.shared.rate.store(bytes_per_second, SeqCst);
        self
    }

    /// Silences the open connections, as a NAT that forgot them: they stay open, and carry nothing more.
    pub fn silence(&self) {
        self.shared.generation.fetch_add(1, SeqCst);
    }

    /// Closes the open connections.
    pub fn cut(&self) {
        for socket in self.shared.sockets.lock().unwrap().drain(..).filter_map(|socket| socket.upgrade()) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

impl Shared {
    fn join(self: &Arc<Self>, near: TcpStream) {
        let mut targets = self.targets.lock().unwrap();
        let Some(target) = targets.pop_front() else { return };
        targets.push_back(target);
        let Ok(far) = TcpStream::connect(("127.0.0.1", target)) else { return };
        let _ = (&far).write_all(&self.preamble.lock().unwrap());
        let [near, far] = [near, far].map(Arc::new);
        for (from, to) in [(near.clone(), far.clone()), (far, near)] {
            let _ = to.set_nodelay(true);
            self.sockets.lock().unwrap().push(Arc::downgrade(&from));
            let shared = self.clone();
            let born = self.generation.load(SeqCst);
            thread::spawn(move || {
                carry(&from, &to, shared.rate.load(SeqCst), || shared.generation.load(SeqCst) == born)
            });
        }
    }
}

fn carry(mut from: &TcpStream, mut to: &TcpStream, rate: u32, is_alive: impl Fn() -> bool) {
    let mut buffer = [0; 16 << 10];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        if is_alive() && to.write_all(&buffer[..count]).is_err() {
            break;
        }
        thread::sleep(Duration::from_secs(count as u64).checked_div(rate).unwrap_or_default());
    }
    if is_alive() {
        let _ = to.shutdown(Shutdown::Both);
    }
}
