//! A transaction and its outcome, as the gateway writes them: bytes in base64, numbers in strings,
//! and whatever is zero, false or empty left out.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use crate::FleetError;

#[derive(Debug, Default, Serialize)]
pub(crate) struct Txn {
    compare: Vec<Value>,
    success: Vec<Value>,
    failure: Vec<Value>,
}

fn range(key: &str) -> Value {
    json!({ "request_range": { "key": STANDARD.encode(key) } })
}

impl Txn {
    /// etcd's default limit is 128.
    pub(crate) const MOST_STEPS: usize = 120;

    /// A key that does not exist is of revision zero.
    pub(crate) fn if_written_at(&mut self, key: &str, revision: u64) -> &mut Self {
        let (key, revision) = (STANDARD.encode(key), revision.to_string());
        self.compare.push(json!({ "key": key, "target": "MOD", "mod_revision": revision }));
        self
    }

    pub(crate) fn put(&mut self, key: &str, value: &impl Serialize) -> &mut Self {
        let value = STANDARD.encode(serde_json::to_vec(value).unwrap_or_default());
        self.success
            .push(json!({ "request_put": { "key": STANDARD.encode(key), "value": value } }));
        self
    }

    pub(crate) fn delete(&mut self, key: &str) -> &mut Self {
        self.success.push(json!({ "request_delete_range": { "key": STANDARD.encode(key) } }));
        self
    }

    pub(crate) fn get(&mut self, key: &str) -> &mut Self {
        self.success.push(range(key));
        self
    }

    /// Every key that begins with `folder` and a slash.
    pub(crate) fn get_all(&mut self, folder: &str) -> &mut Self {
        let [key, end] = ['/', '0'].map(|next| STANDARD.encode(format!("{folder}{next}")));
        self.success.push(json!({ "request_range": { "key": key, "range_end": end } }));
        self
    }

    pub(crate) fn else_get(&mut self, key: &str) -> &mut Self {
        self.failure.push(range(key));
        self
    }
}

#[derive(Debug, Deserialize)]
pub(crate) struct Outcome {
    header: Header,
    #[serde(default)]
    pub(crate) succeeded: bool,
    #[serde(default)]
    responses: Vec<Response>,
}

#[derive(Debug, Deserialize)]
struct Header {
    #[serde(deserialize_with = "number")]
    revision: u64,
}

#[derive(Debug, Deserialize)]
struct Response {
    #[serde(default)]
    response_range: Range,
}

#[derive(Debug, Default, Deserialize)]
struct Range {
    #[serde(default)]
    kvs: Vec<Stored>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Stored {
    #[serde(deserialize_with = "text")]
    pub(crate) key: String,
    #[serde(default, deserialize_with = "text")]
    value: String,
    #[serde(rename = "mod_revision", deserialize_with = "number")]
    pub(crate) written_at: u64,
}

impl Outcome {
    pub(crate) fn revision(&self) -> u64 {
        self.header.revision
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Stored> {
        self.responses.iter().flat_map(|response| &response.response_range.kvs)
    }

    pub(crate) fn find(&self, key: &str) -> Option<&Stored> {
        self.all().find(|stored| stored.key == key)
    }

    pub(crate) fn read<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, FleetError> {
        self.find(key).map(Stored::read).transpose()
    }

    pub(crate) fn written_at(&self, key: &str) -> u64 {
        self.find(key).map_or(0, |stored| stored.written_at)
    }
}

impl Stored {
    pub(crate) fn read<T: DeserializeOwned>(&self) -> Result<T, FleetError> {
        serde_json::from_str(&self.value).map_err(|error| FleetError::Damaged {
            key: self.key.escape_debug().to_string(),
            why: error.to_string(),
        })
    }
}

fn number<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
    String::deserialize(from)?.parse().map_err(D::Error::custom)
}

fn text<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    let bytes = STANDARD.decode(String::deserialize(from)?).map_err(D::Error::custom)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
