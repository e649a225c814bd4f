//! What a gate's owner needs around a restart or a change of settings.

use std::sync::{Arc, mpsc};

use http::StatusCode;
use serde_json::Value;

use super::Gate;
use crate::pacing::EngineClient;
use crate::{API_KEY_VARIABLE, GateConfig, GateError};

impl Gate {
    /// Finds what [`bind`](Self::bind) would, without taking an address.
    pub fn check(config: GateConfig) -> Result<(), GateError> {
        Self::proxy(config).map(drop)
    }

    /// Gives the queue the limits of another configuration. Requests that already wait stay.
    pub fn queue_limiter(&self) -> impl Fn(&GateConfig) + Send + use<> {
        let admission = Arc::clone(&self.proxy.admission);
        move |config| admission.set_limits(config.max_queue_requests, config.max_queue_bytes)
    }

    /// Asks the upstream which engine it is and what it serves, and blocks until it knows. A server
    /// without a list of models gives an empty name.
    pub fn model_reader(
        &self,
        api_key: Option<&str>,
    ) -> Result<impl Fn() -> Result<String, String> + Send + use<>, GateError> {
        let client = EngineClient::new(Arc::clone(&self.proxy.upstream), api_key)?;
        let handle = self.handle.clone();
        Ok(move || {
            let (client, (sender, answered)) = (client.clone(), mpsc::channel());
            handle.spawn(async move { sender.send(client.get("/v1/models").await).is_ok() });
            let answer = answered.recv().map_err(|_| "the gate has stopped")?;
            let answer = answer.map_err(|error| error.to_string())?;
            match answer.status {
                StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                    Err(format!("/v1/models needs a key; set {API_KEY_VARIABLE}"))
                }
                status if status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED => {
                    Err(format!("/v1/models answers {status}"))
                }
                _ => Ok(name_models(&answer.json)),
            }
        })
    }
}

/// Adapters come and go, and have a parent. An alias can hide a change, which `root` then shows.
fn name_models(listed: &Value) -> String {
    let name = |model: &Value| {
        let marks = ["/id", "/root", "/owned_by", "/meta/size"].map(|at| model.pointer(at));
        marks.into_iter().flatten().map(Value::to_string).collect::<Vec<_>>().join(" ")
    };
    let models = listed["data"].as_array().into_iter().flatten();
    let mut names: Vec<String> = models.filter(|it| it["parent"].is_null()).map(name).collect();
    names.sort();
    names.join(", ")
}
