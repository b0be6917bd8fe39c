//! The HTTP client under `object_store`.
//!
//! Its own would follow redirects, take any page with an ETag for a stored object, read an error of
//! any length, and drop the message that comes with a redirect.

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use gpu_offload_common::Problem;
use http::header::ETAG;
use http::{Method, StatusCode};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
    HttpResponseBody, HttpService,
};
use reqwest::{Certificate, redirect};

use crate::Failure;
use crate::failure::root_cause;
use crate::profile::read_bytes;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// An answer that is not an object or a listing is read no further than about this.
const MOST_BYTES: usize = 64 << 10;

#[derive(Clone, Debug)]
pub struct Transport(reqwest::Client);

impl Transport {
    pub fn new(ca_bundle: Option<&Path>, timeout: Duration) -> Result<Self, Problem> {
        let builder = reqwest::Client::builder()
            .user_agent(concat!("gpu-offload/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .http1_only()
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(timeout);
        let roots = ca_bundle.map(certificates).transpose()?;
        let builder = (roots.into_iter().flatten())
            .fold(builder, |builder, root| builder.add_root_certificate(root));
        builder.build().map(Self).map_err(|error| {
            Problem::new(
                format!("cannot set up TLS for S3: {}", root_cause(&error)),
                "check the system's certificates, SSL_CERT_FILE and AWS_CA_BUNDLE",
            )
        })
    }
}

fn certificates(path: &Path) -> Result<Vec<Certificate>, Problem> {
    let found = Certificate::from_pem_bundle(&read_bytes(path)?).ok();
    found.filter(|all| !all.is_empty()).ok_or_else(|| {
        Problem::new(
            format!("{} is not a file of certificates", path.display()),
            "set AWS_CA_BUNDLE or ca_bundle to one in PEM form",
        )
    })
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_upload = request.method() == Method::PUT;
        let response = self.0.call(request).await?;
        let status = response.status();
        if status.is_success() && !is_upload {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let (body, is_whole) = beginning(body).await;
        // A store's answer to an upload is an ETag and no more. Web pages have ETags too.
        let tag = head.headers.get(ETAG).map(|tag| tag.as_bytes());
        let has_tag = tag.is_some_and(|tag| !tag.is_empty() && !tag.starts_with(b"W/"));
        if status.is_success() && has_tag && is_whole && body.trim_ascii().is_empty() {
            return Ok(HttpResponse::from_parts(head, Vec::new().into()));
        }
        let busy = [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS];
        // object_store retries the first kind.
        let kind = if status.is_server_error() || busy.contains(&status) {
            HttpErrorKind::Request
        } else {
            HttpErrorKind::Unknown
        };
        Err(HttpError::new(kind, Failure::answered(status, &body)))
    }
}

/// The first bytes of a body, and whether they are all of it.
async fn beginning(body: HttpResponseBody) -> (Vec<u8>, bool) {
    let (mut chunks, mut bytes) = (body.bytes_stream(), Vec::new());
    while let Some(chunk) = chunks.next().await {
        match chunk {
            Ok(chunk) if bytes.len() < MOST_BYTES => bytes.extend(chunk),
            _ => return (bytes, false),
        }
    }
    (bytes, true)
}
