//! The bytes of numbers and lists.

use crate::time::{Instant, Span};

/// Something that is stored. Reading gives `None` for bytes that make no such value.
pub(crate) trait Wire: Sized {
    fn put(&self, out: &mut Vec<u8>);

    fn get(input: &mut &[u8]) -> Option<Self>;
}

/// Stores each struct as the fields named, in that order.
macro_rules! structs {
    ($($type:ty { $($field:tt),+ $(,)? })+) => {$(
        impl Wire for $type {
            fn put(&self, out: &mut Vec<u8>) {
                $(self.$field.put(out);)+
            }

            fn get(input: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: Wire::get(input)?),+ })
            }
        }
    )+};
}
pub(crate) use structs;

/// Stores each type as another, from which not every value comes back.
macro_rules! stored_as {
    ($($type:ty as $other:ty: $put:expr, $get:expr;)+) => {$(
        impl Wire for $type {
            fn put(&self, out: &mut Vec<u8>) {
                let convert: fn(&Self) -> $other = $put;
                convert(self).put(out);
            }

            fn get(input: &mut &[u8]) -> Option<Self> {
                <$other>::get(input).and_then($get)
            }
        }
    )+};
}
pub(super) use stored_as;

/// LEB128: seven bits a byte, lowest first, with the top bit set in all bytes but the last.
impl Wire for u64 {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        let mut rest = *self;
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }

    #[inline]
    fn get(input: &mut &[u8]) -> Option<Self> {
        let mut number = 0;
        for shift in (0..Self::BITS).step_by(7) {
            let byte = input.split_off_first()?;
            number |= Self::from(byte & 0x7f) << shift;
            if *byte < 0x80 {
                return Some(number);
            }
        }
        None
    }
}

stored_as! {
    u32 as u64: |&it| it.into(), |it| it.try_into().ok();
    usize as u64: |&it| it as u64, |it| it.try_into().ok();
    i64 as u64: |it| it.cast_unsigned(), |it| Some(it.cast_signed());
    bool as u64: |&it| it.into(), |it| (it < 2).then_some(it == 1);
    // With its bytes reversed, a round number is a small one.
    f64 as u64: |it| it.to_bits().swap_bytes(), |it| Some(f64::from_bits(it.swap_bytes())).filter(|it| it.is_finite());
}

structs! {
    Instant { 0 }
    Span { 0 }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        self.iter().for_each(|value| value.put(out));
    }

    fn get(input: &mut &[u8]) -> Option<Self> {
        Some(if bool::get(input)? { Some(T::get(input)?) } else { None })
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.len().put(out);
        self.iter().for_each(|item| item.put(out));
    }

    fn get(input: &mut &[u8]) -> Option<Self> {
        let len = usize::get(input).filter(|&len| len <= input.len())?;
        let mut items = Self::with_capacity(len.min(64));
        for _ in 0..len {
            items.push(T::get(input)?);
        }
        Some(items)
    }
}

/// As a list, without the defaults at its end.
impl<T: Wire + Copy + Default + PartialEq, const N: usize> Wire for [T; N] {
    fn put(&self, out: &mut Vec<u8>) {
        let len = self.iter().rposition(|item| *item != T::default()).map_or(0, |last| last + 1);
        len.put(out);
        self[..len].iter().for_each(|item| item.put(out));
    }

    fn get(input: &mut &[u8]) -> Option<Self> {
        let mut items = [T::default(); N];
        for item in items.get_mut(..usize::get(input)?)? {
            *item = T::get(input)?;
        }
        Some(items)
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn get(input: &mut &[u8]) -> Option<Self> {
        Some((A::get(input)?, B::get(input)?))
    }
}
