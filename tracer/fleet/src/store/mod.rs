//! Where traces lie: a folder, or a prefix in an S3 bucket.

mod fetched;
mod folder;
pub mod names;
mod s3;

use std::path::PathBuf;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use gpu_offload_common::Problem;
use gpu_offload_s3::Location;
use gpu_offload_usage::spelling;
use serde::{Deserialize, Serialize};

use crate::period::Period;
use fetched::AHEAD;
pub use fetched::{Fetched, Local};
use s3::{Ahead, Bucket};

/// The place of a store. It holds no credential, since it is sent to executors.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Root {
    Folder(PathBuf),
    S3(Location),
}

impl Root {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        match text.split_once("://") {
            None if let Err(cure) = spelling::local_path(text.as_ref()) => Err(Problem::new(
                format!("{text} is neither a folder nor an S3 URL"),
                cure,
            )),
            None => folder::absolute(text).map(Self::Folder),
            Some(("file", path)) => folder::absolute(path).map(Self::Folder),
            Some(("s3" | "S3", rest)) => Location::parse(rest).map(Self::S3),
            Some(_) => Err(Problem::new(
                format!("{text} is neither a folder nor an S3 URL"),
                "give a path or s3://BUCKET/PREFIX, and a server's address in AWS_ENDPOINT_URL",
            )),
        }
    }
}

/// An open store. Its files are named by their paths below the root.
#[derive(Clone)]
pub enum Store {
    Folder(PathBuf),
    S3(Bucket),
}

impl Store {
    pub fn open(root: &Root) -> Result<Self, Problem> {
        match root {
            Root::Folder(path) => folder::absolute(path).map(Self::Folder),
            Root::S3(location) => Bucket::open(location).map(Self::S3),
        }
    }

    /// The names of the finished Parquet files, sorted. A folder that lies outside `period`, or that
    /// cannot be listed, comes instead of its files, with a slash at its end.
    pub async fn list(&self, period: Period) -> Result<Vec<String>, Problem> {
        let mut names = match self {
            Self::Folder(path) => folder::list(path, period)?,
            Self::S3(bucket) => bucket.list(period).await?,
        };
        names.sort_unstable();
        Ok(names)
    }

    /// The files in the order of `names`. An error is the store's as a whole, not one file's.
    pub fn fetch(&self, names: Vec<String>) -> BoxStream<'static, Result<Fetched, Problem>> {
        let names = stream::iter(names);
        match self.clone() {
            Self::Folder(root) => names.map(move |name| Ok(folder::find(&root, name))).boxed(),
            Self::S3(bucket) => {
                let early = bucket.clone();
                let ahead = names.map(move |name| tokio::spawn(early.clone().download_ahead(name)));
                let in_turn = move |joined: Result<Result<Ahead, Problem>, _>| {
                    let bucket = bucket.clone();
                    async move {
                        match joined.map_err(|error| interrupted(&error))?? {
                            Ahead::Done(file) => Ok(file),
                            Ahead::TooLarge(name) => bucket.download(name).await,
                        }
                    }
                };
                ahead.buffered(AHEAD).then(in_turn).boxed()
            }
        }
    }
}

pub fn interrupted(error: &tokio::task::JoinError) -> Problem {
    Problem::new(format!("reading was interrupted: {error}"), "try again")
}
