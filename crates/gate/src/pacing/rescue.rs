//! The calls that the watchdog makes when the gate has died or fallen silent.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use tokio::runtime::{Builder, Runtime};
use wattgate_host::ResumeCall;

use super::engine::{Engine, EngineClient};
use super::turns::{PAUSE_DEADLINE, may_have_acted};
use crate::GateConfig;
use crate::upstream::Upstream;

const DEADLINE: Duration = Duration::from_secs(2);

/// The API key is left out, to keep it off the disk: the watchdog has the gate's environment.
pub(crate) fn journal_call(config: &GateConfig, (route, body): (&str, &str)) -> ResumeCall {
    let credentials = config.upstream.basic_auth().and_then(|header| header.to_str().ok());
    ResumeCall {
        url: format!("{}{}{route}", config.upstream.origin(), config.upstream.root_path()),
        headers: Vec::from_iter(credentials.map(|value| ("authorization".into(), value.into()))),
        body: body.to_owned(),
        ca_file: config.upstream_ca.as_ref().and_then(|file| std::path::absolute(file).ok()),
        restores: None,
    }
}

/// Makes a journalled resume call. An engine that is gone counts as resumed.
pub fn resume_engine(call: &ResumeCall, api_key: Option<&str>) -> Result<(), String> {
    let (client, route, runtime) = reach(call, api_key).map_err(|error| error.to_string())?;
    match runtime.block_on(client.post((route, &call.body), DEADLINE)) {
        Ok(answer) if answer.status.is_success() => Ok(()),
        Ok(answer) => Err(format!("{} answered {}", call.url, answer.status)),
        Err(error) if error.is_refused() => Ok(()),
        Err(error) => Err(error.to_string()),
    }
}

/// Pauses the engine that this call resumes. False if it was left alone, as when someone else has
/// paused it.
pub fn pause_engine(call: &ResumeCall, api_key: Option<&str>) -> Result<bool, String> {
    let Ok((client, route, runtime)) = reach(call, api_key) else { return Ok(false) };
    let engine = [Engine::Vllm, Engine::Sglang].into_iter().find(|it| it.resume().0 == route);
    let Some(engine) = engine else { return Ok(false) };
    runtime.block_on(async {
        let is_running = |(is_paused, status): (bool, StatusCode)| {
            !is_paused && (status.is_success() || status == StatusCode::NOT_FOUND)
        };
        if !client.ask_if_paused(engine).await.is_ok_and(is_running) {
            return Ok(false);
        }
        match client.post(engine.pause(), PAUSE_DEADLINE).await.map(|answer| answer.status) {
            Ok(status) if status.is_success() => Ok(true),
            outcome if may_have_acted(outcome.as_ref().copied()) => Err("a pause failed".into()),
            _ => Ok(false),
        }
    })
}

/// With the call's route.
fn reach<'a>(
    call: &'a ResumeCall,
    api_key: Option<&str>,
) -> Result<(EngineClient, &'a str, Runtime), Box<dyn std::error::Error>> {
    let (base, route) = call.url.split_at(call.url.rfind('/').unwrap_or(0));
    let mut config = GateConfig::new(base.parse()?);
    config.upstream_ca.clone_from(&call.ca_file);
    for (_, value) in call.headers.iter().filter(|(name, _)| name == "authorization") {
        config.upstream.set_basic_auth(value.parse()?);
    }
    let client = EngineClient::new(Arc::new(Upstream::new(&config)?), api_key)?;
    Ok((client, route, Builder::new_current_thread().enable_all().build()?))
}
