//! A loopback HTTP server for services that cannot be had here.

use std::{
    collections::HashMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use rustls::{ServerConnection, StreamOwned};

use crate::support::Pair;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    /// From the query, or from a form.
    pub parameters: HashMap<String, String>,
    pub headers: HashMap<String, String>,
}

#[derive(Clone)]
pub enum Answer {
    Body(u16, String),
    Redirect(String),
    /// Says nothing until the client gives up.
    Silence,
}

type Handler = dyn Fn(&Request) -> Answer + Send + Sync;

/// Serves until the tests end.
pub struct StandIn {
    pub url: String,
    seen: Arc<Mutex<Vec<Request>>>,
}

impl StandIn {
    pub fn start(tls: Option<&Pair>, handler: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url =
            format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let (tls, seen) = (tls.map(Pair::server_config), Arc::<Mutex<Vec<_>>>::default());
        let record = seen.clone();
        let handler: Arc<Handler> = Arc::new(move |request| {
            record.lock().unwrap().push(request.clone());
            handler(request)
        });
        let serve = move |socket: TcpStream| match &tls {
            Some(tls) => {
                exchange(StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), socket), &*handler)
            }
            None => exchange(socket, &*handler),
        };
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let serve = serve.clone();
                thread::spawn(move || serve(socket));
            }
        });
        Self { url, seen }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.seen.lock().unwrap().clone()
    }
}

fn exchange(stream: impl Read + Write, handler: &Handler) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let (status, header, body) = match handler(&read_request(&mut stream)?) {
        Answer::Body(status, body) => (status, "content-type: application/json".into(), body),
        Answer::Redirect(location) => (307, format!("location: {location}"), String::new()),
        Answer::Silence => return io::copy(&mut stream, &mut io::sink()).map(drop),
    };
    let head =
        format!("HTTP/1.1 {status} -\r\n{header}\r\nconnection: close\r\ncontent-length: {}", body.len());
    stream.get_mut().write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
    stream.get_mut().flush()
}

fn read_request(stream: &mut impl BufRead) -> io::Result<Request> {
    let head = stream.lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head = head.collect::<io::Result<Vec<_>>>()?;
    let mut words = head.first().ok_or(io::ErrorKind::UnexpectedEof)?.split(' ');
    let (method, target) = (words.next().unwrap(), words.next().unwrap());
    let headers = head.iter().filter_map(|line| line.split_once(": "));
    let headers: HashMap<_, _> =
        headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let mut form = String::new();
    let length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
    stream.take(length).read_to_string(&mut form)?;
    let (path, query) = target.split_once('?').unwrap_or((target, &form));
    let url = reqwest::Url::parse(&format!("http://127.0.0.1/?{query}")).unwrap();
    Ok(Request {
        method: method.into(),
        path: path.into(),
        parameters: url.query_pairs().into_owned().collect(),
        headers,
    })
}
