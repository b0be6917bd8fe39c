//! Traces below a prefix in an S3 bucket.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use gpu_offload_common::Problem;
use gpu_offload_s3::object_store::aws::AmazonS3;
use gpu_offload_s3::object_store::path::Path;
use gpu_offload_s3::object_store::{Error, ObjectMeta, ObjectStore, ObjectStoreExt};
use gpu_offload_s3::{Failure, Location, Overrides};

use super::fetched::{AHEAD, Fetched, Local};
use super::names::{is_hidden, is_parquet, lies_outside};
use crate::period::Period;

/// Objects are held in memory, and the agent's have at most 64 MiB.
const MOST_BYTES: u64 = 1 << 30;
/// A larger object is downloaded only when its turn has come.
const MOST_AHEAD_BYTES: u64 = 8 << 20;
/// For a request's answer to begin, and then for each next part of it.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const RETRIES: usize = 5;

/// What comes of fetching an object before it is needed.
pub enum Ahead {
    Done(Fetched),
    TooLarge(String),
}

#[derive(Clone)]
pub struct Bucket {
    client: AmazonS3,
    location: Location,
}

impl Bucket {
    pub fn open(location: &Location) -> Result<Self, Problem> {
        let bucket = gpu_offload_s3::Bucket::open(location, Overrides::default(), REQUEST_TIMEOUT)?;
        Ok(Self {
            client: bucket.client(RETRIES)?,
            location: location.clone(),
        })
    }

    /// The folders at the top, which are the agents' dates, are listed side by side.
    pub async fn list(&self, period: Period) -> Result<Vec<String>, Problem> {
        let name_of = |key: &Path| {
            let name = key.as_ref().strip_prefix(&self.location.prefix)?;
            (!name.split('/').any(is_hidden)).then(|| name.to_owned())
        };
        let trace = |object: ObjectMeta| name_of(&object.location).filter(|it| is_parquet(it));
        let listing = async {
            let prefix = self.location.key("")?;
            let top = self.client.list_with_delimiter(Some(&prefix)).await?;
            let mut names: Vec<_> = top.objects.into_iter().filter_map(trace).collect();
            let mut folders = Vec::new();
            for folder in top.common_prefixes {
                match name_of(&folder).map(|name| name + "/") {
                    Some(name) if lies_outside(&name, period) => names.push(name),
                    Some(_) => folders.push(self.client.list(Some(&folder))),
                    None => {}
                }
            }
            let mut objects = stream::iter(folders).flatten_unordered(AHEAD);
            while let Some(object) = objects.try_next().await? {
                names.extend(trace(object));
            }
            Ok(names)
        };
        let shown = self.location.to_string();
        listing.await.map_err(|error| failed(&shown, &error))
    }

    pub async fn download_ahead(self, name: String) -> Result<Ahead, Problem> {
        let file = self.download_up_to(name, MOST_AHEAD_BYTES).await?;
        Ok(file.map_or_else(Ahead::TooLarge, Ahead::Done))
    }

    pub async fn download(self, name: String) -> Result<Fetched, Problem> {
        let file = self.download_up_to(name, MOST_BYTES).await?;
        Ok(file.unwrap_or_else(|name| {
            let shown = format!("{}{name}", self.location);
            Fetched {
                name,
                copy: Err(format!("{shown} is larger than 1 GiB")),
                shown,
            }
        }))
    }

    /// Gives the name of a larger object back.
    async fn download_up_to(
        &self,
        name: String,
        most_bytes: u64,
    ) -> Result<Result<Fetched, String>, Problem> {
        let shown = format!("{}{name}", self.location);
        let body = async {
            let object = self.client.get(&self.location.key(&name)?).await?;
            if object.meta.size > most_bytes {
                return Ok(None);
            }
            object.bytes().await.map(Some)
        };
        let copy = match body.await {
            Ok(None) => return Ok(Err(name)),
            Ok(Some(bytes)) => Ok(Local::Downloaded(bytes)),
            Err(error) => match Failure::of(&error) {
                Failure {
                    status: Some(404), ..
                } => Err(format!("{shown} is gone")),
                denial @ Failure {
                    status: Some(403), ..
                } => Err(format!("access to {shown} is denied: {denial}")),
                _ => return Err(failed(&shown, &error)),
            },
        };
        Ok(Ok(Fetched { name, shown, copy }))
    }
}

fn failed(shown: &str, error: &Error) -> Problem {
    let failure = Failure::of(error);
    let cure = match (error, failure.status) {
        (Error::InvalidPath { .. }, _) => {
            "rename or remove that object, or give a prefix that it is not under"
        }
        (_, Some(..500)) => "check the bucket's name, the credentials and AWS_REGION",
        _ => "check that the server is up, and AWS_ENDPOINT_URL and AWS_REGION",
    };
    Problem::new(format!("cannot read {shown}: {failure}"), cure)
}
