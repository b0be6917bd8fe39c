//! A store that speaks S3. The agent only ever puts objects.

use std::fs::File;
use std::io::{self, Read};
use std::time::Duration;

use gpu_offload_common::Problem;
use gpu_offload_s3::object_store::ObjectStoreExt;
use gpu_offload_s3::{Bucket, Failure, Location, Overrides};

use crate::name::Name;

const UPLOAD_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Store {
    location: Location,
    bucket: Bucket,
}

impl Store {
    /// `place` is `BUCKET/PREFIX`. This makes no request.
    pub fn new(place: &str, overrides: Overrides) -> Result<Self, Problem> {
        let location = Location::parse(place)?;
        let bucket = Bucket::open(&location, overrides, UPLOAD_TIMEOUT)?;
        Ok(Self { location, bucket })
    }

    /// With the server, so that the log tells which settings took effect.
    pub fn place(&self) -> String {
        format!("{} at {}", self.location, self.bucket.url)
    }

    /// One request, which stores all of the object or nothing. The uploader does the retrying.
    pub fn put(&self, name: &Name, mut source: File) -> io::Result<()> {
        let client = (self.bucket.client(0)).map_err(|problem| io::Error::other(problem.cause))?;
        let (folder, file) = name.stored();
        let mut bytes = Vec::new();
        source.read_to_end(&mut bytes)?;
        let upload = async {
            let key = self.location.key(&format!("{folder}/{file}"))?;
            client.put(&key, bytes.into()).await
        };
        // The connection ends with this runtime, so a fleet keeps none open between its uploads.
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let stored = runtime.block_on(upload).map(drop);
        stored.map_err(|error| io::Error::other(Failure::of(&error)))
    }
}
