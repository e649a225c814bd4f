//! A command that stays running and prints a line for each reading.

use std::time::Instant;

use wattgate_host::sensor::SensorError;

use super::launch::{Launcher, Running};
use super::watts::{self, Line};
use crate::feed::MOST_DEVICES;

/// A command that is still running this long after its first reading is a stream.
const STREAM_AFTER_S: f64 = 1.0;
/// A line stands for this many of the usual spaces between lines, and at least a second.
const STANDS_FOR_SPACES: f64 = 3.0;

struct Heard {
    line: Line,
    at: Instant,
    /// The longest of the recent times between this device's lines.
    space_s: Option<f64>,
}

pub(super) struct Stream {
    launcher: Launcher,
    running: Option<Running>,
    bare_unit_w: f64,
    heard: Vec<Heard>,
    /// How many devices there were at the start.
    known: usize,
    /// Whether a line without a label has ever come by itself.
    came_alone: bool,
}

impl Stream {
    /// Gives the launcher back if the command ends instead.
    pub(super) fn detect(
        mut launcher: Launcher,
        bare_unit_w: f64,
        is_certain: bool,
    ) -> Result<Result<Self, Launcher>, SensorError> {
        let (running, began) = (Some(launcher.start()?), Instant::now());
        let mut stream =
            Self { launcher, running, bare_unit_w, heard: Vec::new(), known: 0, came_alone: false };
        let mut first: Option<Instant> = None;
        while first.is_none_or(|at| at.elapsed().as_secs_f64() < STREAM_AFTER_S) {
            if !stream.listen(10)? {
                if is_certain {
                    return Err(SensorError::Unusable(
                        "the command ended, so it is no stream".into(),
                    ));
                }
                return Ok(Err(stream.launcher));
            }
            first = first.or((!stream.heard.is_empty()).then(Instant::now));
            if first.is_none() && began.elapsed() > stream.launcher.timeout {
                return Err(stream.launcher.too_slow());
            }
        }
        if stream.heard.iter().any(|heard| heard.line.label.is_none()) && !stream.came_alone {
            return Err(SensorError::Unusable(
                "the command keeps printing several numbers at once, which may be several devices; begin each line with its device's name or index".into(),
            ));
        }
        stream.known = stream.heard.len();
        Ok(Ok(stream))
    }

    /// The latest line of each device. A command that has ended is started again.
    pub(super) fn latest(&mut self) -> Result<Vec<Line>, SensorError> {
        if self.running.is_none() {
            self.running = Some(self.launcher.start()?);
        }
        if !self.listen(0)? {
            return Err(SensorError::Failed("the command has ended, and is started again".into()));
        }
        // A stray line, such as `retry 2`, is not a device for long.
        let is_stray = |heard: &mut Heard| heard.at.elapsed().as_secs_f64() > STREAM_AFTER_S;
        self.heard.extract_if(self.known.., is_stray).for_each(drop);
        let line = |heard: &Heard| {
            let usual_s = heard.space_s.map(|space_s| (STANDS_FOR_SPACES * space_s).max(1.0));
            let stands_s = usual_s.unwrap_or(self.launcher.timeout.as_secs_f64());
            let watts = heard.line.watts.filter(|_| heard.at.elapsed().as_secs_f64() <= stands_s);
            Line { watts, ..heard.line.clone() }
        };
        watts::devices(self.heard.iter().map(line).collect()).ok_or_else(|| {
            SensorError::Failed(
                "the command prints other figures beside power, such as a limit or an average; print only each device's present power".into(),
            )
        })
    }

    /// False once it has ended well.
    fn listen(&mut self, most_ms: u8) -> Result<bool, SensorError> {
        let Some(mut running) = self.running.take() else { return Ok(false) };
        running.listen(most_ms)?;
        self.launcher.verdict(&running)?;
        let whole = running.out.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        let bytes: Vec<u8> = running.out.drain(..whole).collect();
        let text = String::from_utf8_lossy(&bytes);
        let lines: Vec<Line> =
            text.lines().filter_map(|t| watts::line(t, self.bare_unit_w)).collect();
        self.came_alone |= lines.len() == 1;
        let now = Instant::now();
        for line in lines {
            let count = self.heard.len();
            match self.heard.iter_mut().find(|heard| heard.line.label == line.label) {
                Some(heard) if heard.at == now => heard.line = line,
                Some(heard) => {
                    let space_s =
                        (now - heard.at).as_secs_f64().max(0.8 * heard.space_s.unwrap_or(0.0));
                    *heard = Heard { line, at: now, space_s: Some(space_s) };
                }
                None if count <= MOST_DEVICES => {
                    self.heard.push(Heard { line, at: now, space_s: None })
                }
                None => {}
            }
        }
        self.running = running.outcome.is_none().then_some(running);
        Ok(self.running.is_some())
    }
}

#[cfg(test)]
mod tests {
    use wattgate_host::sensor::Choice;

    use crate::Request;

    #[test]
    fn neither_a_total_nor_a_limit_is_added_to_the_devices() {
        let open = |lines: &str| {
            let request = format!("cmd:printf '{lines}'; sleep 100,timeout=60s");
            request.parse::<Request>().unwrap().open(&Choice::default(), 0.1)
        };
        let mut set = open(r"a: 100\nb: 200\ntotal: 300\n").unwrap();
        assert_eq!(set.sensors.len(), 1);
        assert_eq!(set.sensors[0].read().unwrap().power_w, Some(300.0));
        let refusal = open(r"a: 100\nlimit: 700\n").err().unwrap().to_string();
        assert!(refusal.contains("other figures"), "{refusal}");
    }
}
