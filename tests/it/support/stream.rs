//! Open streams, and requests that no HTTP library would send.

use std::{
    io::{BufRead, BufReader, ErrorKind, Read, Write},
    net::TcpStream,
    sync::Arc,
};

use rustls::{ClientConfig, ClientConnection, StreamOwned};

use super::{client::Endpoint, wait::TIMEOUT};

/// The body of a response that goes on.
pub struct Stream(BufReader<Box<dyn Read + Send>>);

impl Endpoint {
    #[track_caller]
    pub fn open(&self, path: &str, token: &str) -> Stream {
        let response = self.request("GET", path, token).send().unwrap();
        assert_eq!(response.status(), 200, "{:?}", response.text());
        Stream(BufReader::new(Box::new(response)))
    }
}

impl Stream {
    #[track_caller]
    pub fn await_text(&mut self, text: &str) {
        let mut line = Vec::new();
        while !String::from_utf8_lossy(&line).contains(text) {
            line.clear();
            assert_ne!(self.0.read_until(b'\n', &mut line).unwrap(), 0, "the stream ended before {text:?}");
        }
    }

    /// Reads all that is left. A stream that is cut has ended too; one that times out has not.
    #[track_caller]
    pub fn await_end(mut self) -> String {
        let mut rest = Vec::new();
        if let Err(error) = self.0.read_to_end(&mut rest) {
            let timed_out =
                error.kind() == ErrorKind::WouldBlock || format!("{error:?}").contains("TimedOut");
            assert!(!timed_out, "the stream never ended");
        }
        String::from_utf8_lossy(&rest).into_owned()
    }
}

/// A TLS connection with no ALPN, as kubectl makes for an upgrade.
pub struct Raw(pub StreamOwned<ClientConnection, TcpStream>);

impl Raw {
    pub fn connect(port: u16, tls: &ClientConfig) -> std::io::Result<Self> {
        let mut tcp = TcpStream::connect(("127.0.0.1", port))?;
        tcp.set_read_timeout(Some(*TIMEOUT))?;
        let mut tls = ClientConnection::new(Arc::new(tls.clone()), "127.0.0.1".try_into().unwrap()).unwrap();
        tls.complete_io(&mut tcp)?;
        Ok(Self(StreamOwned::new(tls, tcp)))
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.write_all(bytes.as_ref()).unwrap();
    }

    /// Sends a request's head and returns the response's, or as much of it as came.
    pub fn exchange(&mut self, request_line: &str, headers: &[&str]) -> String {
        let lines: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        let _ = self.0.write_all(format!("{request_line} HTTP/1.1\r\nHost: test\r\n{lines}\r\n").as_bytes());
        let mut head = Vec::new();
        let mut byte = [0];
        while !head.ends_with(b"\r\n\r\n") && self.0.read_exact(&mut byte).is_ok() {
            head.push(byte[0]);
        }
        String::from_utf8_lossy(&head).into_owned()
    }

    /// Opens a WebSocket. `credential` is a whole header line.
    #[track_caller]
    pub fn websocket(mut self, path: &str, credential: &str) -> Stream {
        let key = "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==";
        let headers = ["Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13", key];
        let head = self.exchange(
            &format!("GET {path}"),
            &[&headers[..], &["Origin: https://test", credential]].concat(),
        );
        assert!(head.starts_with("HTTP/1.1 101"), "{head}");
        self.into_stream()
    }

    pub fn into_stream(self) -> Stream {
        Stream(BufReader::new(Box::new(self.0)))
    }
}

pub fn bearer(token: &str) -> String {
    format!("Authorization: Bearer {token}")
}

/// Writes `count` spaces, at a pace at which the server reads each by itself.
pub fn trickle(stream: &mut impl Write, count: usize) {
    for _ in 0..count {
        stream.write_all(b" ").unwrap();
        std::thread::sleep(std::time::Duration::from_micros(100));
    }
}
