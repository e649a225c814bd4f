//! Quantiles, in linear time.

/// The least value that has `share` of all at or under it, so always one that was seen.
pub fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    let rank = ((share * values.len() as f64).ceil() as usize).max(1) - 1;
    (rank < values.len()).then(|| *values.select_nth_unstable_by(rank, f64::total_cmp).1)
}

/// Of an even number of values, halfway between the middle two.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    let (rank, is_even) = (values.len().checked_sub(1)? / 2, values.len().is_multiple_of(2));
    let (_, lower, above) = values.select_nth_unstable_by(rank, f64::total_cmp);
    let upper = above.iter().copied().min_by(f64::total_cmp).filter(|_| is_even);
    Some(upper.map_or(*lower, |upper| lower.midpoint(upper)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_is_a_value_that_was_seen() {
        let at = |share| quantile((1..=100).rev().map(f64::from), share);
        assert_eq!([0.0, 0.5, 0.99, 1.0].map(at), [1.0, 50.0, 99.0, 100.0].map(Some));
        assert_eq!(quantile([], 0.5), None);
    }

    #[test]
    fn a_median_splits_the_middle_pair() {
        assert_eq!(median([9.0, 1.0, 4.0, 2.0]), Some(3.0));
        assert_eq!((median([9.0, 1.0, 4.0]), median([])), (Some(4.0), None));
    }
}
