//! Making `object_store` clients.

use std::sync::Arc;
use std::time::Duration;

use gpu_offload_common::Problem;
use object_store::aws::{AmazonS3, AmazonS3Builder, Checksum};
use object_store::{RetryConfig, StaticCredentialProvider};

use crate::transport::Transport;
use crate::{Environment, Location, Overrides, Settings};

const RETRY_TIMEOUT: Duration = Duration::from_secs(60);

/// A bucket whose address is settled.
pub struct Bucket {
    /// Where requests go.
    pub url: String,
    /// It lacks the keys.
    builder: AmazonS3Builder,
    overrides: Overrides,
    environment: Environment,
}

impl Bucket {
    /// Checks the settings and the keys, and makes no request. One fails once nothing has come for `timeout`.
    pub fn open(
        location: &Location,
        overrides: Overrides,
        timeout: Duration,
    ) -> Result<Self, Problem> {
        let environment = Environment::current();
        let settings = Settings::load(&overrides, &environment)?;
        let url = settings.bucket_url(&location.bucket)?;
        settings.keys()?;
        let builder = AmazonS3Builder::new()
            .with_bucket_name(&location.bucket)
            .with_region(settings.region()?)
            .with_endpoint(&url)
            // The URL already names the bucket. This keeps object_store from appending it.
            .with_virtual_hosted_style_request(true)
            // A bucket with Object Lock refuses an upload that has none.
            .with_checksum_algorithm(Checksum::SHA256)
            .with_http_connector(Transport::new(settings.ca_bundle().as_deref(), timeout)?);
        Ok(Self {
            url,
            builder,
            overrides,
            environment,
        })
    }

    /// A client with the keys as they are now, so that a file's can be renewed.
    pub fn client(&self, max_retries: usize) -> Result<AmazonS3, Problem> {
        let keys = Settings::load(&self.overrides, &self.environment)?.keys()?;
        let builder = (self.builder.clone())
            // This replaces the client's own search, which would end at a metadata service.
            .with_credentials(Arc::new(StaticCredentialProvider::new(keys)))
            .with_retry(RetryConfig {
                max_retries,
                retry_timeout: RETRY_TIMEOUT,
                ..RetryConfig::default()
            });
        builder.build().map_err(|error| {
            let cause = format!("cannot use {}: {error}", self.url);
            Problem::new(cause, "check the S3 endpoint and region")
        })
    }
}
