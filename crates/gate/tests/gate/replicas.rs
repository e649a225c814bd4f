//! Several replicas behind one listener.

use std::sync::{Arc, Barrier};

use serde_json::json;
use wattgate_control::Allowance;
use wattgate_gate::{Dialect, Gate, GateConfig, Health};
use wattgate_host::Journal;

use crate::mock::engine::{Kind, MockEngine, generation, whole_tokens};
use crate::mock::wire::{Message, Server, Wire, begin_post, get, hang_up, post};
use crate::mock::{COMPLETIONS, sleep_ms, wait_until};
use crate::{CHAT, start};

fn front<'a>(servers: impl IntoIterator<Item = &'a Server>, adjust: fn(&mut GateConfig)) -> Gate {
    let urls: Vec<String> = servers.into_iter().map(Server::url).collect();
    start(&urls[0], |config| {
        config.replicas = urls[1..].iter().map(|url| url.parse().unwrap()).collect();
        adjust(config);
    })
}

fn for_trainer(config: &mut GateConfig) {
    config.trainer_routes = true;
}

fn answerer(reply: &Message) -> usize {
    reply.header("x-wattgate-replica").unwrap().parse().unwrap()
}

fn post_to(gate: &Gate, replica: &str, target: &str) -> Message {
    let mut wire = Wire::to(gate.address());
    wire.send_whole(&format!("POST {target} HTTP/1.1\r\nx-wattgate-replica: {replica}"), "")
        .unwrap();
    wire.message().unwrap()
}

fn times_seen(server: &Server, target: &str) -> usize {
    server.targets().iter().filter(|seen| *seen == target).count()
}

#[track_caller]
fn wait_for_health(gate: &Gate, place: usize, health: Health) {
    wait_until(&format!("{place} is {health:?}"), || gate.replicas()[place].health == health);
}

#[test]
fn requests_go_to_the_least_loaded_and_each_replicas_tokens_are_counted() {
    let engines = [(); 3].map(|()| MockEngine::start(Kind::Vllm));
    engines.iter().for_each(|engine| engine.state().is_paused = true);
    let gate = front(engines.iter().map(|engine| &engine.server), |_| {});
    let loads = || gate.replicas().iter().map(|it| it.in_flight).collect::<Vec<_>>();
    let large = json!({"model": "mock", "max_tokens": 5, "n": 4}).to_string();
    let mut clients = vec![begin_post(gate.address(), COMPLETIONS, large)];
    wait_until("the large one runs", || loads() == [4, 0, 0]);
    clients.extend((0..4).map(|_| begin_post(gate.address(), COMPLETIONS, generation(5))));
    wait_until("the others share the rest", || loads() == [4, 2, 2]);
    engines.iter().for_each(|engine| engine.state().is_paused = false);
    assert!(clients.iter_mut().all(|it| whole_tokens(&it.message().unwrap()) == Some(5)));
    wait_until("all have ended", || loads() == [0; 3]);
    let totals: Vec<_> = gate.replicas().iter().map(|it| (it.requests, it.tokens)).collect();
    assert_eq!(totals, [(1, 5), (2, 10), (2, 10)]);
}

#[test]
fn a_dead_replica_costs_no_request_and_is_taken_back_once_it_has_loaded() {
    let engines = [(); 2].map(|()| MockEngine::start(Kind::Vllm));
    let gate = front(engines.iter().map(|engine| &engine.server), |_| {});
    wait_until("it has been checked", || times_seen(&engines[0].server, "/health") > 0);
    let ask = || {
        let reply = post(gate.address(), COMPLETIONS, generation(1));
        assert_eq!(whole_tokens(&reply), Some(1), "{}", reply.text());
        answerer(&reply)
    };
    engines[0].server.go_down();
    sleep_ms(50);
    assert_eq!([ask(), ask(), answerer(&get(gate.address(), "/health"))], [1; 3]);

    engines[0].state().is_loading = true;
    engines[0].server.come_back();
    wait_until("it is seen to load", || {
        gate.replicas()[0].problem.iter().any(|it| it.contains("503"))
    });
    assert_eq!([ask(), ask()], [1; 2]);
    engines[0].state().is_loading = false;
    wait_for_health(&gate, 0, Health::Up);
    assert_eq!([ask(), ask()], [0, 1]);

    engines.iter().for_each(|engine| engine.server.go_down());
    assert_eq!(post(gate.address(), COMPLETIONS, generation(1)).status(), 502);
    assert_eq!((gate.traffic().upstream_errors, gate.workload().load().in_flight), (1, 0));
}

#[test]
fn a_request_that_has_reached_a_replica_is_never_sent_again() {
    let breaks = Server::start(|request, wire| match request.target() {
        CHAT => hang_up(),
        _ => wire.reply(200, ""),
    });
    let sound = Server::echo();
    let gate = front([&breaks, &sound], |_| {});
    assert_eq!(post(gate.address(), CHAT, "{}").status(), 502);
    assert_eq!([times_seen(&breaks, CHAT), times_seen(&sound, CHAT)], [1, 0]);
}

#[test]
fn a_trainers_call_reaches_all_at_once_or_says_which_it_missed() {
    let meeting = Arc::new(Barrier::new(2));
    let servers = [(); 2].map(|()| {
        let meeting = Arc::clone(&meeting);
        Server::start(move |request, wire| {
            if request.target() == "/collective_rpc" {
                meeting.wait();
            }
            wire.reply(200, &request.body)
        })
    });
    let gate = front(&servers, for_trainer);
    assert_eq!(post(gate.address(), "/collective_rpc", "rpc").text(), "rpc");

    let joining = "/init_weight_transfer_engine";
    assert!(post(gate.address(), joining, "").text().contains("X-Wattgate-Replica"));
    assert_eq!(["1", "2"].map(|it| post_to(&gate, it, joining).status()), [200, 400]);
    assert_eq!(servers.each_ref().map(|server| times_seen(server, joining)), [0, 1]);

    servers[1].go_down();
    wait_for_health(&gate, 1, Health::Down);
    let missed = post(gate.address(), "/update_weights", "");
    assert!(missed.status() == 502 && missed.text().contains(&servers[1].url()));
    servers[1].come_back();
    wait_for_health(&gate, 1, Health::Stale);
    assert_eq!([(); 3].map(|()| answerer(&post(gate.address(), CHAT, "{}"))), [0; 3]);
    assert_eq!(post(gate.address(), "/update_weights", "").status(), 200);
    assert_eq!(answerer(&post(gate.address(), CHAT, "{}")), 1);
}

#[test]
fn a_stored_response_and_a_session_stay_with_their_replica() {
    let servers = [0, 1, 2].map(|place| {
        Server::start(move |_, wire| {
            wire.reply(200, json!({"id": format!("resp_{place}")}).to_string())
        })
    });
    let gate = front(&servers, |_| {});
    let ask = |target, body| answerer(&post(gate.address(), target, body));
    assert_eq!([ask("/v1/responses", "{}"), ask("/v1/responses", "{}")], [0, 1]);
    for _ in 0..2 {
        assert_eq!(ask("/v1/responses", r#"{"previous_response_id":"resp_1"}"#), 1);
        assert_eq!(answerer(&get(gate.address(), "/v1/responses/resp_1")), 1);
        assert_eq!(ask("/open_session", "{}"), 0);
        assert_eq!(ask("/generate", r#"{"session_params":{"id":"a"}}"#), 0);
    }
}

#[test]
fn the_parts_of_a_split_request_are_dealt_out_and_put_together_in_order() {
    let servers = [(); 2].map(|()| {
        Server::start(|request, wire| {
            let choice = json!({"index": 0, "text": request.json()["prompt"][0]});
            wire.reply(200, json!({"choices": [choice]}).to_string())
        })
    });
    let gate = front(&servers, |config| config.split = Some(Dialect::Vllm));
    gate.workload().allow(Allowance { sequences: 1, ..Allowance::OPEN });
    let reply = post(gate.address(), COMPLETIONS, r#"{"prompt":["a","b","c","d"]}"#).json();
    assert_eq!([0, 1, 2, 3].map(|at| reply["choices"][at]["text"].clone()), ["a", "b", "c", "d"]);
    assert_eq!(servers.each_ref().map(|server| times_seen(server, COMPLETIONS)), [2, 2]);
}

#[test]
fn replicas_pause_out_of_step_and_one_that_would_lose_work_is_left_alone() {
    let engines = [Kind::Vllm, Kind::Vllm, Kind::OldVllm].map(MockEngine::start);
    let (gate, state) =
        (front(engines.iter().map(|it| &it.server), |_| {}), tempfile::tempdir().unwrap());
    let journal = Journal::unwatched(state.path()).unwrap();
    let mut pacer = gate.pace_engine(wattgate_gate::Engine::Vllm, None, &journal).unwrap();
    pacer.prove().unwrap();
    assert!(gate.replicas()[2].problem.as_ref().unwrap().contains("aborted"));
    let _clients = [(); 3].map(|()| begin_post(gate.address(), COMPLETIONS, generation(100_000)));
    wait_until("all are busy", || engines.iter().all(|engine| engine.state().running == 1));

    let (mut alone, mut together) = ([0; 2], 0);
    for half in 0..12 {
        if half % 2 == 0 { pacer.pause() } else { pacer.resume() }.unwrap();
        sleep_ms(50);
        match [0, 1].map(|place| engines[place].state().is_paused) {
            [true, true] => together += 1,
            paused => (0..2).for_each(|place| alone[place] += u32::from(paused[place])),
        }
        sleep_ms(50);
    }
    assert!(alone.iter().all(|times| *times > together), "{alone:?} {together}");
    pacer.pause().unwrap();
    wait_until("both are paused", || engines[..2].iter().all(|engine| engine.state().is_paused));
    drop(pacer);
    assert!(engines.iter().all(|engine| !engine.state().is_paused));
    assert_eq!(engines[2].state().aborted.len(), 1);
}
