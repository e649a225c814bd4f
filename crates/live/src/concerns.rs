//! What the controller says of its levers and of the user's goals.

use wattgate_control::{Authority, Controller, GoalStanding};

use crate::{Alarm, Status};

pub(crate) fn publish(controller: &Controller, status: &mut Status) {
    status.authority = Some(controller.authority());
    status.goals = controller.goal_standings();
    status.batch_limit = controller.batch_limit();
}

pub(crate) fn alarms(status: &Status) -> [Option<Alarm>; 2] {
    [status.authority.as_deref().and_then(inert_levers), missed_goals(&status.goals)]
}

fn inert_levers(levers: &[Authority]) -> Option<Alarm> {
    levers.iter().find(|lever| lever.inert)?;
    let (inert, sound): (Vec<&Authority>, Vec<&Authority>) =
        levers.iter().partition(|lever| lever.inert);
    let names =
        |levers: &[&Authority]| levers.iter().map(|lever| lever.knob.name()).collect::<Vec<_>>();
    let next = match names(&sound).as_slice() {
        [] => "no other lever is allowed, so the budget cannot be held; see --pace and --cap"
            .to_owned(),
        others => format!("the budget is left to {}", others.join(" and ")),
    };
    let message = format!(
        "{} did not move power when tried, so no more work is held back that way; {next}",
        names(&inert).join(" and ")
    );
    Some(Alarm { name: "no_authority", message })
}

fn missed_goals(goals: &[GoalStanding]) -> Option<Alarm> {
    let missed = goals.iter().filter(|goal| goal.met == Some(false));
    let missed: Vec<String> = missed
        .filter_map(|goal| {
            Some(format!("{} is {:.3} against {}", goal.name, goal.value?, goal.limit))
        })
        .collect();
    missed.first()?;
    let message = format!(
        "{}; the allowed levers may not reach it, and where it conflicts with a power budget, power wins",
        missed.join(", and ")
    );
    Some(Alarm { name: "goal_missed", message })
}
