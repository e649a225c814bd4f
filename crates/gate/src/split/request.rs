//! Which requests can be split, and into what.

use std::collections::HashSet;

use wattgate_control::Demand;

use super::Dialect;
use super::fields::{Fields, items};
use crate::scan::DemandScanner;

const MOST_PARTS: usize = 1 << 18;
/// For all the copies of what the parts have in common.
const MOST_REPEATED_BYTES: usize = 4 << 30;
/// llama.cpp takes a seed as 32 bits, and the last such number as none.
const FIRST_UNUSABLE_SEED: u64 = u32::MAX as u64;

/// When set, these tie a request's sequences together, name them, or change the reply's shape.
#[rustfmt::skip]
const KEEP_WHOLE: [&str; 26] = [
    "stream", "background", "best_of", "use_beam_search", "beam_width", "rid", "request_id",
    "session_id", "session_params", "id_slot", "kv_transfer_params", "ec_transfer_params",
    "bootstrap_host", "bootstrap_room", "prompt_embeds", "input_embeds", "image_data", "video_data",
    "audio_data", "multi_modal_data", "mm_payload", "positional_embed_overrides", "return_bytes",
    "return_spec_tokens_details", "return_output_ids", "response_fields",
];
/// Lists that apply to every prompt alike. Any other list might have an item for each.
#[rustfmt::skip]
const SHARED_LISTS: [&str; 16] = [
    "messages", "tools", "functions", "documents", "stop", "stop_token_ids", "stop_regex",
    "bad_words", "allowed_token_ids", "logprob_token_ids", "logit_bias", "samplers", "lora",
    "dry_sequence_breakers", "preserved_tokens", "grammar_triggers",
];
/// SGLang's lists with an item for each prompt.
#[rustfmt::skip]
const PER_PROMPT_LISTS: [&str; 8] = [
    "return_logprob", "logprob_start_len", "top_logprobs_num", "return_sampling_mask", "lora_path",
    "custom_logit_processor", "extra_key", "cache_salt",
];
const SAMPLING: &str = "sampling_params";

/// The routes whose replies can be put together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Completions,
    Chat,
    /// SGLang's own, which answers with a list.
    Generate,
    /// llama.cpp's own, which answers with a numbered list.
    Native,
}

impl Form {
    pub(crate) fn of(dialect: Dialect, path: &str) -> Option<Self> {
        let mut segments = path.rsplit('/');
        match (segments.next()?, segments.next()?, dialect) {
            ("completions", "chat", _) => Some(Self::Chat),
            ("completions", "v1", _) => Some(Self::Completions),
            ("generate", _, Dialect::Sglang) => Some(Self::Generate),
            ("completion" | "completions", _, Dialect::LlamaCpp) => Some(Self::Native),
            _ => None,
        }
    }
}

/// A request that can be sent as parts: each prompt in turn, and within it each copy.
#[derive(Debug)]
pub(crate) struct Batch {
    pub(super) dialect: Dialect,
    pub(super) form: Form,
    shared: Fields<'static>,
    /// The lists that are dealt out, one item to each prompt.
    dealt: Vec<(String, Vec<String>)>,
    /// The parts for each prompt: `n`, or 1 where a prompt's sequences must stay together.
    pub(super) copies: usize,
    /// What one part asks for, by prompt.
    demands: Vec<Demand>,
}

impl Batch {
    /// `None` means that it must be sent whole.
    pub(crate) fn parse(dialect: Dialect, form: Form, body: &[u8]) -> Option<Self> {
        let mut shared = Fields::parse(str::from_utf8(body).ok()?)?;
        let keys: HashSet<&str> = shared.0.iter().map(|(key, _)| key.as_str()).collect();
        if keys.len() < shared.0.len() || must_stay_whole(&shared) {
            return None;
        }
        let dealt = deal(form, &shared)?;
        let prompts = dealt.first().map_or(1, |(_, items)| items.len());
        let copies = match (form, dealt.iter().find(|(key, _)| key == SAMPLING)) {
            (Form::Generate, Some((_, each))) => {
                let each = each.iter().map(|it| Copies::of(dialect, &Fields::parse(it)?));
                let each: Vec<Copies> = each.collect::<Option<_>>()?;
                let can_part = each.iter().all(|it| it.can_part);
                each.iter().all(|it| it.n == each[0].n).then(|| Copies { can_part, ..each[0] })?
            }
            (Form::Generate, None) => {
                Copies::of(dialect, &Fields::parse(shared.get(SAMPLING).unwrap_or("{}"))?)?
            }
            _ => Copies::of(dialect, &shared)?,
        };
        // SGLang has no one rule for these lists once `n` multiplies the prompts.
        if copies.n > 1 && dealt.iter().any(|(key, _)| PER_PROMPT_LISTS.contains(&key.as_str())) {
            return None;
        }
        let copies = if copies.can_part { copies.n } else { 1 };
        dealt.iter().for_each(|(key, _)| shared.set(key, "null"));
        let parts = prompts.checked_mul(copies).filter(|parts| (2..=MOST_PARTS).contains(parts))?;
        let shared_bytes: usize = shared.0.iter().map(|(key, value)| key.len() + value.len()).sum();
        if shared_bytes.saturating_mul(parts) > MOST_REPEATED_BYTES {
            return None;
        }
        let shared = shared.into_owned();
        let mut batch = Self { dialect, form, shared, dealt, copies, demands: Vec::new() };
        let demand = |prompt| {
            let mut scanner = DemandScanner::default();
            scanner.feed(batch.part(prompt * copies).as_bytes());
            scanner.demand(|| false)
        };
        batch.demands = (0..prompts).map(demand).collect();
        Some(batch)
    }

    pub(crate) fn parts(&self) -> usize {
        self.demands.len() * self.copies
    }

    pub(crate) fn demand(&self, part: usize) -> Demand {
        self.demands[part / self.copies]
    }

    /// The body of one part.
    pub(crate) fn part(&self, part: usize) -> String {
        let (prompt, copy) = (part / self.copies, part % self.copies);
        let mut fields = self.shared.clone();
        for (key, items) in &self.dealt {
            fields.set(key, format_args!("[{}]", items[prompt]));
        }
        if self.copies == 1 {
            return fields.to_string();
        }
        if self.form == Form::Generate {
            let given = fields.get(SAMPLING).unwrap_or("{}").to_owned();
            let own = items(&given).and_then(|list| list.first().copied()).unwrap_or(&given);
            let mut sampling = Fields::parse(own).unwrap_or_default();
            sampling.set("n", 1);
            fields.set(SAMPLING, sampling);
            return fields.to_string();
        }
        for key in ["n", "n_cmpl"].into_iter().filter(|key| self.shared.get(key).is_some()) {
            fields.set(key, 1);
        }
        match fields.get("seed").and_then(|seed| seed.parse::<u64>().ok()) {
            Some(seed) => fields.set("seed", seed + copy as u64),
            // Under the server's own `--seed`, every copy would be the same.
            None if self.dialect == Dialect::LlamaCpp => fields.set("seed", -1),
            None => {}
        }
        fields.to_string()
    }
}

fn must_stay_whole(fields: &Fields) -> bool {
    KEEP_WHOLE.iter().any(|key| fields.get(key).is_some_and(|value| value != "false"))
}

/// The list of prompts, if there is one, and then the lists that go with it.
fn deal(form: Form, fields: &Fields) -> Option<Vec<(String, Vec<String>)>> {
    let prompt_keys: &[&str] = match form {
        Form::Completions | Form::Native => &["prompt"],
        Form::Chat => &["messages"],
        Form::Generate => &["text", "input_ids"],
    };
    let mut given = prompt_keys.iter().filter_map(|key| Some((*key, fields.get(key)?)));
    let ((prompt_key, prompt), None) = (given.next()?, given.next()) else { return None };
    // A list with token ids in it is one prompt, and so is a conversation.
    let is_batch = |list: &Vec<&str>| list.iter().all(|item| item.starts_with(['"', '[', '{']));
    let prompts = items(prompt).filter(|list| form != Form::Chat && is_batch(list));
    let count = prompts.as_ref().map(Vec::len);
    let mut dealt = Vec::from_iter(prompts.map(|prompts| (prompt_key, prompts)));
    for (key, value) in fields.0.iter().map(|(key, value)| (key.as_str(), value)) {
        if !value.starts_with('[') || key == prompt_key || SHARED_LISTS.contains(&key) {
            continue;
        }
        let list = items(value)?;
        let is_per_prompt =
            form == Form::Generate && (key == SAMPLING || PER_PROMPT_LISTS.contains(&key));
        match list.len() {
            0 if !is_per_prompt => {}
            length if is_per_prompt && length > 0 && Some(length) == count => {
                dealt.push((key, list))
            }
            _ => return None,
        }
    }
    let own =
        |(key, list): (&str, Vec<&str>)| (key.into(), list.into_iter().map(Into::into).collect());
    Some(dealt.into_iter().map(own).collect())
}

/// The sequences that each prompt is to give.
#[derive(Clone, Copy)]
struct Copies {
    n: usize,
    /// Whether each can be asked for alone and come out as it would among the others.
    can_part: bool,
}

impl Copies {
    fn of(dialect: Dialect, sampling: &Fields) -> Option<Self> {
        let n = match (sampling.get("n"), sampling.get("n_cmpl")) {
            (None, None) => 1,
            (Some(n), None) => n.parse().ok()?,
            (None, Some(n)) if dialect == Dialect::LlamaCpp => n.parse().ok()?,
            _ => return None,
        };
        let temperature = sampling.get("temperature").and_then(|it| it.parse::<f64>().ok());
        let is_refused = dialect == Dialect::Vllm && n > 1 && temperature == Some(0.0);
        if n == 0 || is_refused || must_stay_whole(sampling) {
            return None;
        }
        // vLLM and llama.cpp give copy `i` the seed plus `i`, and take -1 as no seed.
        let can_part = match sampling.get("seed").or(sampling.get("sampling_seed")) {
            None => true,
            Some(_) if dialect == Dialect::Sglang => false,
            Some("-1") => true,
            Some(seed) => seed
                .parse::<u64>()
                .is_ok_and(|seed| seed.saturating_add(n as u64) <= FIRST_UNUSABLE_SEED),
        };
        Some(Self { n, can_part })
    }
}
