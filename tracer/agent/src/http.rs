//! Serving `/metrics`, on a thread of its own so that no client can hold up the recorder.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::metrics::Metrics;

const MOST_CLIENTS: usize = 32;
const LONGEST_REQUEST: usize = 16 << 10;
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

async fn answer(client: TcpStream, metrics: Metrics) -> hyper::Result<()> {
    let respond = |request: Request<_>| {
        let response = Response::builder().header(CONTENT_TYPE, prometheus::TEXT_FORMAT);
        let is_for_metrics = request.method() == Method::GET && request.uri().path() == "/metrics";
        std::future::ready(match is_for_metrics.then(|| metrics.lock().render()) {
            Some(Ok(page)) => response.body(page),
            Some(Err(error)) => response
                .status(StatusCode::INTERNAL_SERVER_ERROR)
                .body(error.to_string()),
            None => response
                .status(StatusCode::NOT_FOUND)
                .body("try GET /metrics\n".into()),
        })
    };
    let mut server = http1::Builder::new();
    server
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(LONGEST_REQUEST);
    server
        .serve_connection(TokioIo::new(client), service_fn(respond))
        .await
}
