//! A TCP relay to the apiserver whose connections can go silent, as behind a NAT that forgot them.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    thread,
};

pub struct Relay {
    pub port: u16,
    generation: Arc<AtomicU32>,
}

impl Relay {
    pub fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), generation: Arc::default() };
        let generation = relay.generation.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let far = TcpStream::connect(("127.0.0.1", target)).unwrap();
                for (from, to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                    let generation = generation.clone();
                    let born = generation.load(SeqCst);
                    thread::spawn(move || carry(from, to, || generation.load(SeqCst) == born));
                }
            }
        });
        relay
    }

    /// Silences the open connections: they stay open, and carry nothing more. New ones work.
    pub fn silence(&self) {
        self.generation.fetch_add(1, SeqCst);
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, is_alive: impl Fn() -> bool) {
    let mut buffer = [0; 16 << 10];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        if is_alive() && to.write_all(&buffer[..count]).is_err() {
            break;
        }
    }
    if is_alive() {
        let _ = to.shutdown(Shutdown::Both);
    }
}
