//! Chooses the readings whose sum is the total, so that nothing is counted twice.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::values::is_sentinel;
use crate::ReadingKind;
use crate::cell::number;
use crate::collect::Channel;
use crate::error::{listed, quoted};
use crate::names::{Certainty, Covers, PATH_SEPARATOR, Words, among};

const POINTS_COMPARED: usize = 500;

/// One device's power: several channels when slices or pods each repeat it.
#[derive(Debug, Clone)]
pub struct Candidate<'a> {
    pub slices: Vec<&'a Channel>,
    pub covers: Covers,
    pub counts: bool,
}

#[derive(Default)]
pub struct Choice<'a> {
    pub kept: Vec<Candidate<'a>>,
    pub ignored: Vec<String>,
    pub warnings: Vec<String>,
}

impl<'a> Candidate<'a> {
    pub fn main(&self) -> &'a Channel {
        self.slices[0]
    }

    /// The name with its numbers and single letters taken out: siblings share it.
    fn shape(&self) -> String {
        let telling = |word: &&str| word.len() > 1 && !number::is_whole(word.as_bytes());
        self.main().metric.subject.split(' ').filter(telling).collect::<Vec<_>>().join(" ")
    }

    fn is_numbered(&self) -> bool {
        !self.main().metric.numbers.is_empty()
    }

    /// A column's name would mislead where the column is still `used` for other rows.
    fn label(&self, used: &HashSet<&str>) -> String {
        let Channel { identity, metric, .. } = self.main();
        let by_row = [&identity.node, &identity.device]
            .into_iter()
            .find(|label| label_covers(label) != Covers::Unsaid);
        let is_shared = used.contains(metric.name.as_str()) && !identity.device.is_empty();
        let plain = if is_shared { &identity.device } else { &metric.name };
        by_row.filter(|_| metric.covers != self.covers).unwrap_or(plain).clone()
    }
}

/// `channels` are those of power with a valid reading.
pub fn choose<'a>(channels: &[&'a Channel]) -> Choice<'a> {
    let mut choice = Choice::default();
    choice.gather(channels);
    let is_live = |candidate: &&Candidate| !is_dead(candidate.main());
    let certainty = |candidate: &Candidate| candidate.main().metric.certainty;
    let is_chosen = choice.kept.iter().any(|candidate| certainty(candidate) == Certainty::Chosen);
    let surest = if is_chosen {
        Some(Certainty::Chosen)
    } else {
        choice.kept.iter().filter(is_live).map(certainty).max()
    };
    // A report is full of other watts; a table's columns were each put there on purpose.
    let is_notable = |candidate: &Candidate| {
        let name = &candidate.main().metric.name;
        certainty(candidate) == Certainty::Named
            && candidate.covers != Covers::Part
            && !name.contains(PATH_SEPARATOR)
    };
    let is_worth_a_warning = surest == Some(Certainty::Known) && choice.kept.iter().any(is_notable);
    choice.leave_out("is not the main reading", is_worth_a_warning, |candidate| {
        Some(certainty(candidate)) < surest
    });
    choice.leave_out_mig_instances();
    if is_chosen {
        choice.leave_out("is a total of the other rows", true, |candidate| {
            candidate.covers == Covers::Total && candidate.main().metric.covers != Covers::Total
        });
        return choice;
    }
    choice.leave_out_repeats();
    choice.settle_totals();
    choice.settle_scopes();
    choice.settle_families();
    choice
}

/// A sensor that the hardware lacks reads zero or a sentinel throughout.
fn is_dead(channel: &Channel) -> bool {
    channel.max == 0.0 || is_sentinel(channel.mean())
}

fn label_covers(label: &str) -> Covers {
    let words = Words::of(label);
    if among(&words.joined(), "avg average mean max min") {
        Covers::Total
    } else {
        Covers::of(&words)
    }
}

impl<'a> Choice<'a> {
    /// Groups channels by device, and keeps one kind of reading of each.
    fn gather(&mut self, channels: &[&'a Channel]) {
        let mut groups: Vec<Vec<&Channel>> = Vec::new();
        let mut places = HashMap::new();
        for &channel in channels {
            let Channel { identity, metric, .. } = channel;
            let subject =
                if metric.certainty == Certainty::Chosen { &metric.name } else { &metric.subject };
            let key =
                (&identity.node, &identity.device, subject, metric.certainty, metric.covers as u8);
            let place = *places.entry(key).or_insert(groups.len());
            groups.resize_with(groups.len().max(place + 1), Vec::new);
            groups[place].push(channel);
        }
        let mut repeated_by_slices = false;
        for mut group in groups {
            let most_valid = group.iter().map(|channel| channel.valid()).max().unwrap_or(0);
            group.sort_by_key(|channel| {
                // A GPU averages over a second; a BMC may average over days.
                let is_gpu = channel.metric.covers == Covers::Gpu;
                let kind = match channel.metric.reading {
                    ReadingKind::Unspecified => 0,
                    ReadingKind::Average if is_gpu => 1,
                    ReadingKind::Instant => 2,
                    _ => 3,
                };
                (is_dead(channel), channel.valid() * 2 < most_valid, kind, !channel.has_unit())
            });
            let Channel { identity, metric, .. } = group[0];
            let (mut slices, others): (Vec<&Channel>, Vec<&Channel>) =
                group.iter().partition(|channel| {
                    channel.metric.name == metric.name
                        || channel.identity.slice != identity.slice
                            && channel.metric.reading == metric.reading
                });
            slices.sort_by_key(|channel| std::cmp::Reverse(channel.valid()));
            repeated_by_slices |= slices.len() > 1;
            for other in others {
                self.ignore(format!(
                    "{}: another reading of what {} measures",
                    other.metric.name, metric.name
                ));
            }
            let covers = match (metric.covers, label_covers(&identity.device)) {
                (_, Covers::Total) => Covers::Total,
                _ if among(&identity.node.to_lowercase(), "total sum all") => Covers::Total,
                (Covers::Unsaid, by_label) => by_label,
                (covers, _) => covers,
            };
            self.kept.push(Candidate { slices, covers, counts: true });
        }
        if repeated_by_slices {
            self.warnings.push("Several series (MIG slices, partitions or pods) repeat the power of one board; each board is counted once.".into());
        }
    }

    fn ignore(&mut self, entry: String) {
        if self.ignored.len() < 64 && !self.ignored.contains(&entry) {
            self.ignored.push(entry);
        }
    }

    /// Never leaves out everything.
    fn leave_out(
        &mut self,
        reason: &str,
        is_worth_a_warning: bool,
        mut unwanted: impl FnMut(&Candidate<'a>) -> bool,
    ) {
        let (out, kept): (Vec<_>, Vec<_>) =
            self.kept.iter().cloned().partition(|candidate| unwanted(candidate));
        if kept.is_empty() || out.is_empty() {
            return;
        }
        self.kept = kept;
        let used = self.kept.iter().map(|kept| kept.main().metric.name.as_str()).collect();
        let labels = distinct(out.iter().map(|candidate| candidate.label(&used)));
        labels.iter().take(64).for_each(|label| self.ignore(format!("{label}: {reason}")));
        if is_worth_a_warning {
            self.warnings.push(format!(
                "Left out of the total: {}, which {reason}; --power-column chooses otherwise.",
                listed(labels)
            ));
        }
    }

    /// dcgmi lists a board's MIG instances as devices of their own, each with the board's power.
    fn leave_out_mig_instances(&mut self) {
        let is_instance = |candidate: &Candidate| {
            ["GPU-I ", "GPU-CI ", "MIG-"]
                .iter()
                .any(|start| candidate.main().identity.device.starts_with(start))
        };
        let mut keep_one = self.kept.iter().all(is_instance);
        self.leave_out("a MIG instance repeats from its board", true, |candidate| {
            is_instance(candidate) && !std::mem::take(&mut keep_one)
        });
    }

    /// A column about the whole node is written again on the row of each of its devices.
    fn leave_out_repeats(&mut self) {
        let first_name = &self.kept[0].main().metric.name;
        if self.kept.iter().all(|candidate| candidate.main().metric.name == *first_name) {
            return;
        }
        let mut firsts: HashMap<_, &Channel> = HashMap::new();
        self.leave_out("is repeated on every device's row, and counted once", false, |candidate| {
            let channel = candidate.main();
            let first =
                *firsts.entry((&channel.identity.node, &channel.metric.name)).or_insert(channel);
            matches!(channel.metric.covers, Covers::Total | Covers::Node | Covers::Cpu)
                && !std::ptr::eq(first, channel)
                && is_close(first.mean(), channel.mean(), 0.005)
        });
    }

    fn sum_of(&self, wanted: impl Fn(&Candidate) -> bool) -> (usize, f64) {
        let means = self
            .kept
            .iter()
            .filter(|candidate| wanted(candidate))
            .map(|candidate| candidate.main().mean());
        means.fold((0, 0.0), |(count, sum), mean| (count + 1, sum + mean))
    }

    fn settle_totals(&mut self) {
        if let Some(sum) = self.unnamed_sum() {
            self.kept[sum].covers = Covers::Total;
        }
        let is_total = |candidate: &Candidate| candidate.covers == Covers::Total;
        let (totals, all_totals_w) = self.sum_of(is_total);
        if totals == 0 || totals == self.kept.len() {
            return;
        }
        let totals_w: Vec<_> = self
            .kept
            .iter()
            .filter(|candidate| is_total(candidate))
            .map(|total| total.main().mean())
            .chain([all_totals_w])
            .collect();
        let adds_up = [Covers::Gpu, Covers::Unsaid, Covers::Node].into_iter().any(|covers| {
            let (parts, parts_w) = self.sum_of(|candidate| candidate.covers == covers);
            parts >= 2 && totals_w.iter().any(|&total_w| is_close(total_w, parts_w, 0.02))
        });
        let is_outgrown = self
            .kept
            .iter()
            .any(|candidate| !is_total(candidate) && candidate.main().mean() > 1.05 * all_totals_w);
        let is_by_row = self.kept.iter().any(|candidate| {
            is_total(candidate)
                && among(
                    &candidate.main().identity.device.to_lowercase(),
                    "avg average mean max min",
                )
        });
        if adds_up || is_outgrown || is_by_row {
            self.leave_out("is a total of the other readings", !adds_up, is_total);
        } else {
            self.leave_out("lies inside the total", false, |candidate| !is_total(candidate));
        }
    }

    /// A column that is the sum of the rest at every instant, whatever it is called.
    fn unnamed_sum(&self) -> Option<usize> {
        let (largest, sum) = self
            .kept
            .iter()
            .enumerate()
            .max_by(|a, b| a.1.main().mean().total_cmp(&b.1.main().mean()))?;
        let parts = || {
            self.kept
                .iter()
                .enumerate()
                .filter(|&(index, _)| index != largest)
                .map(|(_, part)| part.main())
        };
        let parts_w: f64 = parts().map(Channel::mean).sum();
        let has_sibling = self.kept.iter().filter(|other| other.shape() == sum.shape()).count() > 1;
        if self.kept.len() < 3
            || !is_close(sum.main().mean(), parts_w, 0.02)
            || has_sibling
            || sum.covers == Covers::Gpu && sum.is_numbered()
        {
            return None;
        }
        let mut rest: Vec<_> = sum
            .main()
            .series
            .points()
            .take(POINTS_COMPARED)
            .map(|point| (point.value, point.value))
            .collect();
        for part in parts() {
            rest.iter_mut()
                .zip(part.series.points())
                .for_each(|((_, rest_w), point)| *rest_w -= point.value);
        }
        let misses =
            rest.iter().filter(|(sum_w, rest_w)| rest_w.abs() > 0.01 * sum_w.abs()).count();
        (misses * 10 <= rest.len()).then_some(largest)
    }

    fn settle_scopes(&mut self) {
        let has =
            |choice: &Self, covers| choice.kept.iter().any(|candidate| candidate.covers == covers);
        self.leave_out("lies inside or around another reading", false, |candidate| {
            candidate.covers == Covers::Part
        });
        self.leave_out("measures a CPU", true, |candidate| candidate.covers == Covers::Cpu);
        if has(self, Covers::Node) || has(self, Covers::Gpu) {
            self.leave_out("may overlap the other readings", true, |candidate| {
                candidate.covers == Covers::Unsaid
            });
        }
        if has(self, Covers::Node) && has(self, Covers::Gpu) {
            self.kept
                .iter_mut()
                .for_each(|candidate| candidate.counts = candidate.covers == Covers::Node);
            self.warnings.push("The GPUs lie inside the readings of whole nodes, so only the nodes are in the total; --power-column chooses otherwise.".into());
        }
    }

    /// Among columns that cover the same kind of thing, only siblings are added.
    fn settle_families(&mut self) {
        let family = |candidate: &Candidate| {
            let subject = &candidate.main().metric.subject;
            match candidate.main().metric.covers {
                Covers::Node => subject
                    .split(' ')
                    .find(|word| Covers::of(&Words::of(word)) == Covers::Node)
                    .unwrap_or("")
                    .to_owned(),
                Covers::Unsaid if Words::of(subject).has("vdd vin nc") => "named".to_owned(),
                Covers::Gpu | Covers::Unsaid if candidate.is_numbered() => "numbered".to_owned(),
                Covers::Unsaid if !subject.is_empty() => "named".to_owned(),
                _ => candidate.shape(),
            }
        };
        let mut families: BTreeMap<String, (HashSet<&str>, f64)> = BTreeMap::new();
        for candidate in self.kept.iter().filter(|candidate| candidate.counts) {
            let (subjects, sum_w) = families.entry(family(candidate)).or_default();
            subjects.insert(&candidate.main().metric.subject);
            *sum_w += candidate.main().mean();
        }
        let rank = |(name, (subjects, sum_w)): &(&String, &(HashSet<&str>, f64))| {
            (*name == "numbered" && subjects.len() > 1, name.is_empty(), *sum_w as i64)
        };
        let best =
            families.iter().max_by_key(rank).map(|(name, _)| name.clone()).unwrap_or_default();
        self.leave_out("may overlap the other readings", true, |candidate| {
            candidate.counts && family(candidate) != best
        });
        let counted = || self.kept.iter().filter(|candidate| candidate.counts);
        if distinct(counted().map(Candidate::shape)).len() > 1 {
            let names =
                listed(distinct(counted().map(|candidate| candidate.label(&HashSet::new()))));
            self.warnings.push(format!("{names} were added up as separate devices; if one lies inside another, choose with --power-column."));
        }
        if let Some(guessed) = counted().find(|candidate| {
            candidate.main().metric.certainty == Certainty::Guessed && !candidate.main().states_unit
        }) {
            let name = quoted(&guessed.main().metric.name);
            self.warnings.push(format!("No column is named as power, so {name} and any like it were taken for it; --power-column chooses otherwise."));
        }
    }
}

fn is_close(a: f64, b: f64, share: f64) -> bool {
    (a - b).abs() <= share * a.abs().max(b.abs())
}

fn distinct(names: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = HashSet::new();
    names.filter(|name| seen.insert(name.clone())).collect()
}
