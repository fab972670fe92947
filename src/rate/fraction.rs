//! Floats and wide ratios as small fractions.

/// A numerator and a denominator, in lowest terms.
pub(crate) type Fraction = (u64, u64);

/// The ever closer approximations of `top / bottom` by continued fractions, as far as they stay
/// within `limit`. If the ratio itself fits, it is the last.
pub(super) fn convergents(
    mut top: u128,
    mut bottom: u128,
    limit: Fraction,
) -> impl Iterator<Item = Fraction> {
    let mut older = (0, 1);
    let mut newer = (1, 0);
    std::iter::from_fn(move || {
        let quotient = u64::try_from(top.checked_div(bottom)?).ok()?;
        let step = |older: u64, newer: u64, limit: u64| {
            quotient.checked_mul(newer)?.checked_add(older).filter(|&term| term <= limit)
        };
        let next = (step(older.0, newer.0, limit.0)?, step(older.1, newer.1, limit.1)?);
        (top, bottom) = (bottom, top % bottom);
        older = newer;
        newer = next;
        Some(next)
    })
}

/// The fraction that a positive float stands for: 23/20 for `1.15`, and 1/3 for `1.0 / 3.0`.
/// `None` if it is too large or too small for one.
pub(super) fn meant_by(value: f64) -> Option<Fraction> {
    if !(2f64.powi(-63)..2f64.powi(63)).contains(&value) {
        return None;
    }
    // Doubling is exact, and makes the value whole within 115 steps.
    let mut top = value;
    let mut bottom = 1;
    while top.fract() != 0.0 {
        top *= 2.0;
        bottom *= 2;
    }
    let mut closest = None;
    for (p, q) in convergents(top as u128, bottom, (u64::MAX, u64::MAX)) {
        closest = Some((p, q));
        if p as f64 / q as f64 == value {
            break;
        }
    }
    closest
}
