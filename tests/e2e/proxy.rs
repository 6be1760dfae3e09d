//! Downloads through a proxy, as docs/images.md describes them.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use hostler_tests::{Agent, Lab};

use crate::support::sha256;

/// A proxy on the loopback that leads every tunnel to `server`. It reports the head of each request.
fn proxy_to(server: SocketAddr) -> (SocketAddr, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let (report, heads) = mpsc::channel();
    thread::spawn(move || -> io::Result<()> {
        loop {
            let (mut client, _) = listener.accept()?;
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            report.send(head.join("\n")).map_err(io::Error::other)?;
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            let mut upstream = TcpStream::connect(server)?;
            let (mut from_client, mut to_upstream) = (client.try_clone()?, upstream.try_clone()?);
            thread::spawn(move || io::copy(&mut from_client, &mut to_upstream));
            io::copy(&mut upstream, &mut client)?;
        }
    });
    (address, heads)
}

#[test]
fn a_download_takes_the_proxy_of_the_agents_environment_unless_its_host_is_exempt() {
    let lab = Lab::session();
    let server = lab.http_server();
    let address = server.url("").replace("http://", "").replace('/', "");
    let (proxy, heads) = proxy_to(address.parse().unwrap());
    let download = |agent: &Agent, name: &str| {
        let content = name.repeat(4096);
        let url = server.serve(name, &content);
        agent
            .run(&format!("image put {name} {url} --sha256 {}", sha256(content)))
            .ok();
    };

    let mut agent = Agent::new(&lab, "");
    agent
        .env("HTTPS_PROXY", &format!("http://user:password@{proxy}"))
        .launch();
    download(&agent, "first");
    let head = heads.try_recv().unwrap();
    assert!(head.starts_with(&format!("CONNECT {address} ")), "{head}");
    assert!(head.contains("Proxy-Authorization: Basic "), "{head}");

    agent.env("NO_PROXY", ".example.com,127.0.0.1").restart();
    download(&agent, "second");
    assert!(heads.try_recv().is_err());
    assert_eq!(server.requests(), ["first", "second"]);
}
