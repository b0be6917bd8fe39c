//! Serving `/metrics`, on a thread of its own so that no client can hold up the recorder.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::metrics::Metrics;

const MOST_CLIENTS: usize = 32;
const LONGEST_REQUEST: u64 = 16 << 10;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);

/// Gives the address, with the port that was chosen if it was 0.
pub fn serve(address: SocketAddr, metrics: Metrics) -> io::Result<SocketAddr> {
    let listener = std::net::TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    std::thread::Builder::new()
        .name("metrics".into())
        .spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build();
            if let Err(error) =
                runtime.and_then(|runtime| runtime.block_on(accept(listener, metrics)))
            {
                log::warn!("no metrics are served: {error}");
            }
        })?;
    Ok(address)
}

async fn accept(listener: std::net::TcpListener, metrics: Metrics) -> io::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    let places = Arc::new(Semaphore::new(MOST_CLIENTS));
    while let Ok(place) = Arc::clone(&places).acquire_owned().await {
        let Ok((client, _)) = listener.accept().await else {
            // Descriptors may have run out.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let metrics = metrics.clone();
        tokio::spawn(async move {
            let _ = timeout(CLIENT_TIMEOUT, answer(client, metrics)).await;
            drop(place);
        });
    }
    Ok(())
}

async fn answer(mut client: TcpStream, metrics: Metrics) -> io::Result<()> {
    let mut lines = BufReader::new((&mut client).take(LONGEST_REQUEST)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    while lines
        .next_line()
        .await?
        .is_some_and(|line| !line.is_empty())
    {}
    let mut words = request.split([' ', '?']);
    let (status, body) = match (words.next(), words.next()) {
        (Some("GET"), Some("/metrics")) => ("200 OK", metrics.lock().render()),
        _ => ("404 Not Found", "try GET /metrics\n".to_owned()),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
        body.len()
    );
    client.write_all(response.as_bytes()).await
}
