//! An HTTP server on the machine's address, which answers as a test says and remembers what it was sent.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::Value;

use crate::rig::{Rig, until};

pub const PORT: u16 = 8090;

#[derive(Clone)]
pub struct Received {
    pub method: String,
    pub path: String,
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
    pub at: Instant,
}

pub enum Reply {
    /// A status, further header lines and a body.
    Answer(u16, &'static str, String),
    /// The connection stays open.
    Silence,
}

pub fn status(status: u16) -> Reply {
    Reply::Answer(status, "", String::new())
}

pub struct StandIn(Arc<Mutex<Vec<Received>>>);

impl StandIn {
    /// `reply` also gets the number of earlier requests to the same path.
    pub fn start(rig: &Rig, reply: impl Fn(&Received, usize) -> Reply + Send + 'static) -> StandIn {
        let listener = TcpListener::bind((rig.machine.address, PORT)).unwrap();
        let log = Arc::new(Mutex::new(Vec::<Received>::new()));
        let stand_in = StandIn(log.clone());
        std::thread::spawn(move || {
            let mut unanswered = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let Some(request) = read(&stream) else { continue };
                let mut log = log.lock().unwrap();
                let reply = reply(&request, log.iter().filter(|earlier| earlier.path == request.path).count());
                log.push(request);
                match reply {
                    Reply::Answer(status, headers, body) => {
                        let length = body.len();
                        let answer = format!("HTTP/1.1 {status} -\r\n{headers}Content-Length: {length}\r\n\r\n{body}");
                        // The gateway may have been stopped.
                        let _ = stream.write_all(answer.as_bytes());
                    }
                    Reply::Silence => unanswered.push(stream),
                }
            }
        });
        stand_in
    }

    /// Those whose path begins so, oldest first.
    pub fn received(&self, path: &str) -> Vec<Received> {
        self.0.lock().unwrap().iter().filter(|request| request.path.starts_with(path)).cloned().collect()
    }

    #[track_caller]
    pub fn wait_for(&self, path: &str, words: &str) -> Received {
        let holds = |request: &Received| String::from_utf8_lossy(&request.body).contains(words);
        until(&format!("{words:?} at {path}"), || self.received(path).into_iter().find(holds))
    }
}

impl Received {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

fn read(stream: &TcpStream) -> Option<Received> {
    let mut reader = BufReader::new(stream);
    let mut lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next()?;
    let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
    let headers: HashMap<_, _> = lines.filter_map(header).collect();
    let mut body = vec![0; headers.get("content-length")?.parse().ok()?];
    reader.read_exact(&mut body).ok()?;
    let mut words = first.split(' ').map(str::to_owned);
    Some(Received { method: words.next()?, path: words.next()?, headers, body, at: Instant::now() })
}
