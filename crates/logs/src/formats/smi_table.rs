//! The boxed table that `nvidia-smi` and `amd-smi` print by default, once or in a loop.

use super::stamp_line;
use crate::cell::number;
use crate::error::Result;
use crate::input::Blocks;
use crate::table::Records;

pub fn read(blocks: Blocks, records: &mut Records) -> Result<()> {
    let (mut time, mut gpu) = (String::new(), None);
    let mut in_devices = false;
    blocks.for_each(|line, _| {
        let boxes: Vec<_> = line.trim().split('|').map(str::trim).collect();
        if let Some(stamp) = stamp_line(line) {
            stamp.clone_into(&mut time);
        } else if line.contains("Pwr:Usage/Cap") || line.contains("Power-Usage") {
            in_devices = true;
        } else if line.contains("Processes:") || line.contains("MIG devices:") {
            in_devices = false;
        } else if let (true, ["", first, second, ..]) = (in_devices, &boxes[..]) {
            let words: Vec<_> = first.split_whitespace().collect();
            match (gpu.take(), &words[..]) {
                (Some((index, model, None)), _) => {
                    // nvidia-smi: `N/A  52C  P0  628W / 700W` under the GPU's number and name.
                    let (draw, limit) = first.rsplit_once(" /").unwrap_or_default();
                    let draw = draw.split_whitespace().last().unwrap_or("N/A");
                    let (index, model): (String, String) = (index, model);
                    let fields = [
                        ("timestamp", &*time),
                        ("gpu", &index),
                        ("name", &model),
                        ("Pwr:Usage", draw),
                        ("Pwr:Cap", limit),
                    ];
                    records.push(fields)?;
                }
                (Some((_, model, Some(power))), [index, ..]) => {
                    let power: String = power;
                    let (draw, limit) =
                        power.split_once('/').filter(|_| power != "N/A").unwrap_or(("N/A", ""));
                    records.push([
                        ("timestamp", &*time),
                        ("gpu", index),
                        ("name", &model),
                        ("Power-Usage [W]", draw),
                        ("Power cap [W]", limit),
                    ])?;
                }
                (None, [index, name @ .., _]) if number::is_whole(index.as_bytes()) => {
                    gpu = Some(((*index).to_owned(), name.join(" "), None));
                }
                // amd-smi: `140/750 W` ends the line of the bus address, above the GPU's number.
                (None, [address, name @ ..]) if address.matches(':').count() == 2 => {
                    let power =
                        second.trim_end_matches(" W").split_whitespace().last().unwrap_or("N/A");
                    gpu = Some((String::new(), name.join(" "), Some(power.to_owned())));
                }
                _ => {}
            }
        }
        Ok(())
    })
}
