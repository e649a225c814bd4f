//! Which requests queue, which are for trainers only, and which pass at once.
//!
//! A path is judged as the most forgiving server would read it, and is sent on as it came. The
//! names are those of vLLM 0.35, SGLang 1.0, llama.cpp and TRL's own server.

use std::borrow::Cow;

use http::Method;
use percent_encoding::percent_decode_str;

const USUAL_PATHS: [&str; 3] = ["/v1/chat/completions", "/v1/completions", "/generate"];

/// A way in which a trainer keeps an engine from generating, from one call until another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Hold {
    Pause,
    Sleep,
    WeightUpdate,
    ReleasedMemory,
    Checkpoint,
}

/// What a development route does to the engine once its call has returned.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    Begins(Hold),
    Ends(Hold),
    None,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// It makes the model compute.
    Generation,
    /// It changes the engine.
    Development(Effect),
    /// It asks whether the engine is paused.
    PauseQuery,
    /// An ordinary route of SGLang's. vLLM shows its environment there, in the development mode
    /// that pacing needs.
    ServerInfo,
    /// Its dot segments lead out of the upstream's base path.
    Outside,
    Other,
}

pub(crate) fn classify(method: &Method, base_path: &str, path: &str, query: Option<&str>) -> Route {
    // Nearly every request, at a tenth of the cost.
    if method == Method::POST && USUAL_PATHS.contains(&path) {
        return Route::Generation;
    }
    let path = plainest(path);
    let mut segments = Vec::new();
    let mut climbs_out = false;
    for segment in path.split(['/', '\\']) {
        match segment.split([';', '?', '#', '\0']).next().unwrap_or_default().trim() {
            "" | "." => {}
            ".." => climbs_out |= segments.pop().is_none(),
            name => segments.push(name),
        }
    }
    // Model names are free, and may hold slashes.
    let names_a_model =
        !climbs_out && matches!(segments[..], ["v1", "models", ..] | ["models", ..]);
    if !names_a_model && segments.iter().any(|name| is_development(name)) {
        return Route::Development(effect(method, &segments, query));
    }
    match segments[..] {
        _ if climbs_out && !base_path.is_empty() => Route::Outside,
        [.., "is_paused" | "is_sleeping"] => Route::PauseQuery,
        [.., "server_info"] => Route::ServerInfo,
        _ if method != Method::POST && method != Method::PUT => Route::Other,
        [.., "completions", "batch"] => Route::Generation,
        [.., last] if is_generation(last) => Route::Generation,
        _ => Route::Other,
    }
}

/// Lower case, and decoded as often as a chain of proxies might.
fn plainest(path: &str) -> Cow<'_, str> {
    const MOST_DECODINGS: usize = 3;
    if !path.bytes().any(|byte| byte == b'%' || byte.is_ascii_uppercase()) {
        return path.into();
    }
    let decode = |text: String, _| percent_decode_str(&text).decode_utf8_lossy().into_owned();
    (0..MOST_DECODINGS).fold(path.to_owned(), decode).to_ascii_lowercase().into()
}

#[rustfmt::skip]
fn is_generation(name: &str) -> bool {
    matches!(
        name,
        "completions" | "completion" | "chat" | "responses" | "messages" | "generate" | "infill"
            | "generate_stream" | "vertex_generate" | "invocations" | "decisions" | "systemone"
            | "transcriptions" | "translations" | "speech" | "generations"
            | "embeddings" | "embedding" | "embed" | "encode" | "pooling" | "classify"
            | "score" | "generative_scoring" | "rerank" | "reranking"
    )
}

#[rustfmt::skip]
fn is_development(name: &str) -> bool {
    // Families, so that the next release's additions are closed too.
    const PARTS: [&str; 7] = [
        "update_weight", "weight_update", "weight_transfer", "weights_", "_memory",
        "expert_distribution", "load_lora_adapter",
    ];
    matches!(
        name,
        "pause" | "resume" | "pause_generation" | "continue_generation" | "sleep" | "wake_up"
            | "collective_rpc" | "abort_request" | "abort_requests" | "checkpoint" | "weight_checker"
            | "reset_prefix_cache" | "reset_mm_cache" | "reset_encoder_cache" | "flush_cache"
            | "start_profile" | "stop_profile" | "scale_elastic_ep" | "fault_tolerance"
            | "set_internal_state" | "set_trace_level" | "configure_logging" | "slow_down"
            | "freeze_gc" | "pd_role_switch" | "dumper" | "hicache" | "unified-cache"
            | "clear_hicache_storage_backend" | "add_external_corpus" | "remove_external_corpus"
            | "init_communicator" | "close_communicator" | "update_named_param"
    ) || name.contains('_') && PARTS.iter().any(|part| name.contains(part))
}

fn effect(method: &Method, segments: &[&str], query: Option<&str>) -> Effect {
    if method == Method::OPTIONS || method == Method::HEAD {
        return Effect::None;
    }
    match segments {
        [.., "pause" | "pause_generation"] => Effect::Begins(Hold::Pause),
        [.., "resume" | "continue_generation"] => Effect::Ends(Hold::Pause),
        [.., "sleep" | "release_kv_cache_memory"] => Effect::Begins(Hold::Sleep),
        // Waking some parts may leave others asleep; only the engine can tell.
        [.., "wake_up"] if query.is_some_and(|query| query.contains("tags=")) => Effect::None,
        [.., "wake_up"] => Effect::Ends(Hold::Sleep),
        [.., "start_weight_update" | "start_draft_weight_update" | "begin_weight_update"] => {
            Effect::Begins(Hold::WeightUpdate)
        }
        [.., "finish_weight_update" | "end_weight_update"] => Effect::Ends(Hold::WeightUpdate),
        [.., "release_memory_occupation"] => Effect::Begins(Hold::ReleasedMemory),
        [.., "resume_memory_occupation"] => Effect::Ends(Hold::ReleasedMemory),
        [.., "checkpoint", "prepare"] => Effect::Begins(Hold::Checkpoint),
        [.., "checkpoint", "restore"] => Effect::Ends(Hold::Checkpoint),
        _ => Effect::None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn post(path: &str) -> Route {
        classify(&Method::POST, "", path, None)
    }

    #[test]
    fn whatever_computes_queues() {
        let paths = "/v1/completions /v1/chat/completions /v1/chat/completions/batch /v1/responses \
            /v1/messages /inference/v1/generate /invocations /cohere/v2/chat /generate /generate/ \
            /v1/audio/transcriptions /v1/embeddings /v1/score /v2/rerank /completion /completions \
            /chat/completions /responses /infill /api/chat //v1/%63ompletions /root/v1/completions";
        for path in paths.split_whitespace() {
            assert_eq!(post(path), Route::Generation, "{path}");
        }
    }

    #[test]
    fn everything_else_passes() {
        let paths = "/ /health /metrics /tokenize /v1/messages/count_tokens /v1/responses/r1/cancel \
            /v1/chat/completions/render /get_world_size /v1/models/org/sleep";
        for path in paths.split_whitespace() {
            assert_eq!(post(path), Route::Other, "{path}");
        }
        assert_eq!(classify(&Method::OPTIONS, "", "/v1/completions", None), Route::Other);
    }

    #[test]
    fn development_routes_are_known_in_any_spelling() {
        let paths = "/pause /pause/ //pause /%70ause /%2570ause /PAUSE /pause%0A /pause;x /./pause \
            /v1/../pause /v1/models/../../pause /v1/models/%2e%2e%2f%2e%2e/pause /v1\\..\\pause \
            /../pause /root/pause /pause%3Fx /collective_rpc /update_weights_from_tensor \
            /init_weight_transfer_engine /release_memory_occupation /v1/unload_lora_adapter \
            /hicache/storage-backend/clear /get_weights_by_name /init_weights_update_group";
        for path in paths.split_whitespace() {
            assert!(matches!(post(path), Route::Development(_)), "{path}");
        }
    }

    #[test]
    fn dot_segments_cannot_leave_a_base_path() {
        assert_eq!(classify(&Method::GET, "/a", "/../b/health", None), Route::Outside);
        assert_eq!(classify(&Method::GET, "/a", "/v1/../health", None), Route::Other);
    }
}
