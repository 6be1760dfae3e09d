//! A file server on a lab's loopback, for testing downloads and broken ones.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::Lab;

/// Serves what it was given, and 404 for the rest, until it is dropped.
pub struct HttpServer {
    address: SocketAddr,
    site: Arc<Mutex<HostConfig>>,
}

#[derive(Default)]
struct HostConfig {
    pages: HashMap<String, Page>,
    requests: Vec<String>,
}

#[derive(Clone)]
struct Page {
    body: Arc<[u8]>,
    /// How much of the body is sent. The header always promises all of it.
    sent: usize,
}

impl Lab {
    pub fn http_server(&self) -> HttpServer {
        self.in_network(HttpServer::on_loopback)
    }
}

impl HttpServer {
    /// Listens in the network of the calling thread, which a system lab cannot reach.
    pub fn on_loopback() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("listen on loopback");
        listener.set_nonblocking(true).expect("make the listener non-blocking");
        let server = HttpServer {
            address: listener.local_addr().unwrap(),
            site: Arc::default(),
        };
        let site = Arc::downgrade(&server.site);
        std::thread::spawn(move || {
            while let Some(site) = site.upgrade() {
                match listener.accept() {
                    // A client that hangs up early is the test's business, so errors are dropped.
                    Ok((stream, _)) => drop(std::thread::spawn(move || answer(stream, &site))),
                    Err(_) => std::thread::sleep(Duration::from_millis(10)),
                }
            }
        });
        server
    }

    /// Serves `body` under `name`, in place of what was there, and returns its URL.
    pub fn serve(&self, name: &str, body: impl AsRef<[u8]>) -> String {
        self.serve_cut_short(name, &body, body.as_ref().len())
    }

    /// As `serve`, but hangs up after `sent` bytes of the body.
    pub fn serve_cut_short(&self, name: &str, body: impl AsRef<[u8]>, sent: usize) -> String {
        let page = Page {
            body: body.as_ref().into(),
            sent: sent.min(body.as_ref().len()),
        };
        self.site.lock().unwrap().pages.insert(name.to_owned(), page);
        self.url(name)
    }

    pub fn url(&self, name: &str) -> String {
        format!("http://{}/{name}", self.address)
    }

    /// The names that were asked for, in order.
    pub fn requests(&self) -> Vec<String> {
        self.site.lock().unwrap().requests.clone()
    }
}

fn answer(mut stream: TcpStream, site: &Mutex<HostConfig>) -> io::Result<()> {
    // Closing a socket with unread headers would reset the connection.
    let head: Vec<_> = BufReader::new(&stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|l| !l.is_empty())
        .collect();
    let Some((method, target)) = head.first().and_then(|line| line.split_once(" /")) else {
        return Ok(());
    };
    let name = target.split([' ', '?']).next().unwrap_or_default();
    let page = {
        let mut site = site.lock().unwrap();
        site.requests.push(name.to_owned());
        site.pages.get(name).cloned()
    };
    let (status, length) = page
        .as_ref()
        .map_or(("404 Not Found", 0), |page| ("200 OK", page.body.len()));
    write!(
        stream,
        "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
    )?;
    match page {
        Some(page) if method != "HEAD" => stream.write_all(&page.body[..page.sent]),
        _ => Ok(()),
    }
}
