//! A relay in front of etcd that delays or loses watch events, and reports progress past them as kine can.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

const FRAME_HEADER_BYTES: usize = 9;
const DATA_FRAME: u8 = 0;
const GRPC_PREFIX_BYTES: usize = 5;
const LENGTH_DELIMITED: u8 = 2;
/// The protobuf tag of a `WatchResponse`'s events, and one that the message does not define. A response without events
/// is a progress notification.
const EVENTS_TAG: u8 = 11 << 3 | LENGTH_DELIMITED;
const UNDEFINED_TAG: u8 = 14 << 3 | LENGTH_DELIMITED;

pub struct LateEvents {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// The text that an event must contain to be held back.
    pattern: Option<String>,
    held: Vec<(Arc<Mutex<TcpStream>>, Vec<u8>)>,
}

impl LateEvents {
    pub fn before(etcd_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let state = relay.state.clone();
        thread::spawn(move || {
            for apiserver in listener.incoming().flatten() {
                let state = state.clone();
                thread::spawn(move || {
                    let _ = relay_connection(&apiserver, etcd_port, &state);
                    let _ = apiserver.shutdown(Shutdown::Both);
                });
            }
        });
        relay
    }

    /// Holds back every event that contains `pattern`, such as a namespace or an object's name.
    pub fn hold(&self, pattern: &str) {
        self.state.lock().unwrap().pattern = Some(pattern.into());
    }

    pub fn held(&self) -> usize {
        self.state.lock().unwrap().held.len()
    }

    /// Delivers the events that were held, in order, and holds no more.
    pub fn release(&self) {
        let mut state = self.state.lock().unwrap();
        for (apiserver, frame) in std::mem::take(&mut *state).held {
            let _ = apiserver.lock().unwrap().write_all(&frame);
        }
    }

    /// Drops the events that were held, and holds no more.
    pub fn lose(&self) {
        *self.state.lock().unwrap() = State::default();
    }
}

fn relay_connection(apiserver: &TcpStream, etcd_port: u16, state: &Mutex<State>) -> io::Result<()> {
    let mut etcd = TcpStream::connect(("127.0.0.1", etcd_port))?;
    etcd.set_nodelay(true)?;
    apiserver.set_nodelay(true)?;
    let (mut requests, mut to_etcd) = (apiserver.try_clone()?, etcd.try_clone()?);
    thread::spawn(move || {
        let _ = io::copy(&mut requests, &mut to_etcd);
        to_etcd.shutdown(Shutdown::Both)
    });
    let to_apiserver = Arc::new(Mutex::new(apiserver.try_clone()?));
    loop {
        let mut frame = read_frame(&mut etcd)?;
        let mut state = state.lock().unwrap();
        if let Some(pattern) = &state.pattern
            && frame.windows(pattern.len()).any(|text| text == pattern.as_bytes())
            && let Some(progress) = without_events(&frame)
        {
            state.held.push((to_apiserver.clone(), std::mem::replace(&mut frame, progress)));
        }
        drop(state);
        to_apiserver.lock().unwrap().write_all(&frame)?;
    }
}

fn read_frame(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; FRAME_HEADER_BYTES];
    stream.read_exact(&mut frame)?;
    frame.resize(FRAME_HEADER_BYTES + u32::from_be_bytes([0, frame[0], frame[1], frame[2]]) as usize, 0);
    stream.read_exact(&mut frame[FRAME_HEADER_BYTES..])?;
    Ok(frame)
}

/// The frame with its events hidden, if it holds one whole `WatchResponse` that has events. Its length stays the same,
/// because HTTP/2's flow control counts it.
fn without_events(frame: &[u8]) -> Option<Vec<u8>> {
    let mut offset = FRAME_HEADER_BYTES + GRPC_PREFIX_BYTES;
    let length = u32::from_be_bytes(frame.get(offset - 4..offset)?.try_into().ok()?);
    if frame[3] != DATA_FRAME || offset + length as usize != frame.len() {
        return None;
    }
    let mut hidden = frame.to_vec();
    while let Some(&tag) = frame.get(offset) {
        if tag == EVENTS_TAG {
            hidden[offset] = UNDEFINED_TAG;
        }
        let varint_bytes = frame[offset + 1..].iter().position(|byte| byte & 0x80 == 0)? + 1;
        let varint = &frame[offset + 1..][..varint_bytes];
        offset += 1 + varint_bytes;
        if tag & 7 == LENGTH_DELIMITED {
            offset += varint.iter().rev().fold(0, |value, byte| value << 7 | usize::from(byte & 0x7f));
        }
    }
    (hidden != frame).then_some(hidden)
}
