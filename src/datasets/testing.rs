//! What this module's tests share: a scripted server on loopback.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread;

use itertools::Itertools;

use super::download::sources::{Pinned, Remote};
use crate::store::sha256;

/// Returns the names in a folder, but for locks.
pub fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| !name.ends_with(".lock")).sorted().collect()
}

pub fn pin(name: &'static str, bytes: &[u8]) -> Pinned {
    Pinned { name, size: bytes.len() as u64, sha256: sha256(&[bytes]).leak() }
}

/// Does this with each connection to a new port on loopback, and returns its address.
pub fn listen(mut serve: impl FnMut(&TcpStream) -> io::Result<()> + Send + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    // The client is free to hang up.
    thread::spawn(move || listener.incoming().flatten().for_each(|stream| drop(serve(&stream))));
    address
}

pub fn read_head(stream: &TcpStream) -> Vec<String> {
    let lines = BufReader::new(stream).lines().map_while(io::Result::ok);
    lines.take_while(|line| !line.is_empty()).collect()
}

/// How a server treats one request.
#[derive(Clone)]
pub enum Reply {
    Right,
    IgnoreRange,
    /// Hangs up after so many bytes of the body.
    Cut(usize),
    /// Falls silent after so many bytes of the body.
    Stall(usize),
    Silence,
    /// Sends a status, perhaps with headers, and no body.
    Status(&'static str),
    /// Sends another body, with or without its length.
    Other(Vec<u8>, bool),
}

/// Serves one file under any name: by its script, and rightly once that runs out.
#[derive(Clone)]
pub struct Server {
    pub url: &'static str,
    file: Vec<u8>,
    requests: Arc<Mutex<Vec<(String, usize)>>>,
}

impl Server {
    pub fn start(file: &[u8], script: &[Reply]) -> Self {
        let server = Self { url: "", file: file.into(), requests: Arc::default() };
        let (twin, mut script) = (server.clone(), Vec::from(script).into_iter());
        let address =
            listen(move |stream| twin.answer(stream, script.next().unwrap_or(Reply::Right)));
        Self { url: format!("http://{address}").leak(), ..server }
    }

    pub fn remote(&self, name: &'static str) -> Remote {
        Remote { base: self.url, file: pin(name, &self.file) }
    }

    /// Returns each request's method and target.
    pub fn targets(&self) -> Vec<String> {
        self.requests.lock().unwrap().iter().map(|(target, _)| target.clone()).collect()
    }

    /// Returns the first byte that each request asked for.
    pub fn starts(&self) -> Vec<usize> {
        self.requests.lock().unwrap().iter().map(|&(_, start)| start).collect()
    }

    fn answer(&self, mut stream: &TcpStream, reply: Reply) -> io::Result<()> {
        let head = read_head(stream);
        let Some(target) = head.first().and_then(|line| line.strip_suffix(" HTTP/1.1")) else {
            return Ok(());
        };
        let start = head.iter().find_map(|line| {
            line.to_lowercase().strip_prefix("range: bytes=")?.strip_suffix('-')?.parse().ok()
        });
        self.requests.lock().unwrap().push((target.into(), start.unwrap_or(0)));
        // As a proxy, it tunnels to itself.
        if target.starts_with("CONNECT") {
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            return self.answer(stream, reply);
        }

        let all = self.file.len();
        let (status, body) = match (&reply, start) {
            (Reply::Status(status), _) => (status.to_string(), &[][..]),
            (Reply::Other(body, _), _) => ("200 OK".into(), &body[..]),
            (Reply::IgnoreRange, _) | (_, None) => ("200 OK".into(), &self.file[..]),
            (_, Some(start)) => {
                let range = format!("Content-Range: bytes {start}-{}/{all}", all - 1);
                (format!("206 Partial Content\r\n{range}"), &self.file[start..])
            }
        };
        let length = match reply {
            Reply::Other(_, false) => String::new(),
            _ => format!("Content-Length: {}\r\n", body.len()),
        };
        let head = format!("HTTP/1.1 {status}\r\n{length}Connection: close\r\n\r\n");
        let sent = match reply {
            Reply::Silence => Vec::new(),
            Reply::Cut(count) | Reply::Stall(count) => [head.as_bytes(), &body[..count]].concat(),
            _ => [head.as_bytes(), body].concat(),
        };
        stream.write_all(&sent)?;
        if !matches!(reply, Reply::Silence | Reply::Stall(_)) {
            stream.shutdown(Shutdown::Write)?;
        }
        io::copy(&mut stream, &mut io::sink()).map(drop)
    }
}
