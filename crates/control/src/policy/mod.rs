//! Policies propose knob settings.
mod spec;
pub use spec::{PolicySpec, PolicySpecError};
pub trait Policy: Send {}
struct Off;
impl Policy for Off {}
/// `weights` is the content of the file that `ppo:FILE` names.
pub fn build(
    _spec: &PolicySpec,
    _weights: Option<&[u8]>,
    _seed: u64,
) -> Result<Box<dyn Policy>, PolicySpecError> {
    Ok(Box::new(Off))
}
