//! Loopback servers with the faults that a real one cannot be given.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use rustls::{ServerConnection, StreamOwned};

use crate::support::Pair;

/// Handles each connection on a thread of its own, until the tests end.
pub fn listen(handle: impl Fn(TcpStream) + Send + Sync + 'static) -> u16 {
    let (listener, handle) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(handle));
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let handle = handle.clone();
            thread::spawn(move || handle(stream));
        }
    });
    port
}

/// Takes whatever it is sent, and never says a word.
pub fn silent() -> u16 {
    listen(|mut stream| drop(stream.read_to_end(&mut Vec::new())))
}

pub fn read_head(stream: impl Read) -> String {
    BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect()
}

/// Sends `respond(request head)` as it is, and keeps the connection open. Also gives all the heads that it saw.
pub fn https(
    pair: &Pair,
    respond: impl Fn(&str) -> String + Send + Sync + 'static,
) -> (u16, Arc<Mutex<String>>) {
    let (config, seen) = (pair.server_config(), Arc::new(Mutex::new(String::new())));
    let heads = seen.clone();
    let port = listen(move |tcp| {
        let mut tls = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), tcp);
        loop {
            let head = read_head(&mut tls);
            heads.lock().unwrap().push_str(&head);
            if head.is_empty() || tls.write_all(respond(&head).as_bytes()).is_err() {
                return;
            }
        }
    });
    (port, seen)
}

pub fn response(status: u16, body: impl ToString) -> String {
    let body = body.to_string();
    format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}
