//! Slows the guessing of passwords, in bounded memory, without locking good clients out.
//!
//! Guesses are counted per address and user name, whether or not there is such a user. Once there
//! are too many, even the right password is refused, or the guesser would lose nothing. Two rules
//! spare clients that share an address with a bad one: a wrong password counts once however often
//! it is repeated, and the allowance is far larger where the user's present password has worked.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use ring::{digest, hmac};
use tokio::time::Instant;
use warren_cluster::host::Random;

struct Allowance {
    /// After this many guesses in a row, there is one more in each `cost`.
    free: u32,
    cost: Duration,
}

/// Where the user's password has not worked yet, and where it has.
const ALLOWANCES: [Allowance; 2] = [
    Allowance {
        free: 10,
        cost: Duration::from_secs(6),
    },
    Allowance {
        free: 100,
        cost: Duration::from_millis(100),
    },
];

/// How many stale passwords one origin's clients may keep trying for nothing.
const REPEATS_KNOWN: usize = 4;

/// Of each kind, which takes a few megabytes in all.
const ORIGINS_MAX: usize = 16_384;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    address: IpAddr,
    user: u128,
}

impl Origin {
    /// With another password, the user starts afresh everywhere.
    pub fn new(address: IpAddr, user: &str, password_hash: &[u8]) -> Self {
        let address = match address.to_canonical() {
            // One IPv6 host commonly has all of a /64 to choose from.
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        let number_of = |bytes| number(digest::digest(&digest::SHA256, bytes).as_ref());
        let user = number_of(user.as_bytes()) ^ number_of(password_hash).rotate_left(1);
        Self { address, user }
    }
}

struct Guesses {
    /// When they will all have been forgiven, by each of the allowances.
    clear_at: [Instant; 2],
    latest: [u64; REPEATS_KNOWN],
}

impl Guesses {
    fn are_too_many(&self, is_proven: bool, now: Instant) -> bool {
        let Allowance { free, cost } = ALLOWANCES[usize::from(is_proven)];
        self.clear_at[usize::from(is_proven)] > now + cost * (free - 1)
    }
}

#[derive(Default)]
pub struct Throttle {
    guesses: BTreeMap<Origin, Guesses>,
    /// Where logins have succeeded. When the newer set is full, the older one is forgotten.
    proven: [BTreeSet<Origin>; 2],
    /// Secret, so that nobody can make a new guess look like a repeat.
    key: Option<hmac::Key>,
}

impl Throttle {
    /// Returns whether the login may go on.
    pub fn handle_success(&mut self, origin: Origin, now: Instant) -> bool {
        let guesses = self.guesses.get(&origin);
        if guesses.is_some_and(|guesses| guesses.are_too_many(self.is_proven(origin), now)) {
            return false;
        }

        let [newer, older] = &mut self.proven;
        if newer.insert(origin) && newer.len() >= ORIGINS_MAX {
            *older = std::mem::take(newer);
        }
        true
    }

    fn is_proven(&self, origin: Origin) -> bool {
        self.proven.iter().any(|origins| origins.contains(&origin))
    }

    /// Returns whether the origin was still within its allowance.
    pub fn handle_failure(
        &mut self,
        origin: Origin,
        password: &[u8],
        random: &dyn Random,
        now: Instant,
    ) -> bool {
        if self.guesses.len() >= ORIGINS_MAX && !self.guesses.contains_key(&origin) {
            self.forget_the_lighter_half();
        }

        let key = self.key.get_or_insert_with(|| {
            let mut secret = [0; 32];
            random.fill(&mut secret);
            hmac::Key::new(hmac::HMAC_SHA256, &secret)
        });
        let guess = number(hmac::sign(key, password).as_ref()) as u64;

        let is_proven = self.is_proven(origin);
        let guesses = self.guesses.entry(origin).or_insert(Guesses {
            clear_at: [now; 2],
            latest: [0; REPEATS_KNOWN],
        });
        if guesses.are_too_many(is_proven, now) {
            return false;
        }

        if !guesses.latest.contains(&guess) {
            guesses.latest.rotate_right(1);
            guesses.latest[0] = guess;
            let clear_at = &mut guesses.clear_at[usize::from(is_proven)];
            *clear_at = now.max(*clear_at) + ALLOWANCES[usize::from(is_proven)].cost;
        }
        true
    }

    /// So a flood of single guesses at other names does not wipe a guesser's record.
    fn forget_the_lighter_half(&mut self) {
        let mut all: Vec<_> = std::mem::take(&mut self.guesses).into_iter().collect();
        all.sort_by_key(|(_, guesses)| guesses.clear_at.into_iter().max());
        self.guesses = all.into_iter().skip(ORIGINS_MAX / 2).collect();
    }
}

fn number(digest: &[u8]) -> u128 {
    let start = digest.iter().take(16);
    start.fold(0, |number, &byte| number << 8 | u128::from(byte))
}

#[cfg(test)]
mod tests {
    use warren_cluster::host::simulation::{self, MemoryDisk};

    use super::*;

    const GUESS_COST: Duration = ALLOWANCES[0].cost;

    fn origin(address: &str, user: &str) -> Origin {
        Origin::new(address.parse().unwrap(), user, b"hash")
    }

    /// Returns how many of the attempts were within the allowance.
    fn fail(
        throttle: &mut Throttle,
        attempts: impl Iterator<Item = (Origin, u32)>,
        now: Instant,
    ) -> usize {
        actix_rt::System::new().block_on(async {
            let random = simulation::host(1, MemoryDisk::default()).random;
            let attempts = attempts.filter(|(origin, password)| {
                throttle.handle_failure(*origin, &password.to_be_bytes(), &*random, now)
            });
            attempts.count()
        })
    }

    #[test]
    fn guesser_is_locked_out_for_a_while_and_nobody_else_is() {
        let (mut throttle, now) = (Throttle::default(), Instant::now());
        let guesser = origin("2001:db8::1", "app");

        assert_eq!(fail(&mut throttle, (0..99).map(|n| (guesser, n)), now), 10);
        assert!(!throttle.handle_success(origin("2001:db8::2", "app"), now));
        assert!(throttle.handle_success(origin("2001:db8:1::1", "app"), now));
        assert!(throttle.handle_success(origin("2001:db8::1", "other"), now));

        let later = now + GUESS_COST;
        assert_eq!(
            fail(&mut throttle, (99..199).map(|n| (guesser, n)), later),
            1
        );
        assert!(throttle.handle_success(guesser, later + GUESS_COST));
    }

    #[test]
    fn stale_passwords_lock_nobody_out() {
        let (mut throttle, now) = (Throttle::default(), Instant::now());
        let shared = origin("192.0.2.1", "app");

        assert_eq!(
            fail(&mut throttle, (0..99).map(|n| (shared, n % 3)), now),
            99
        );
        assert!(throttle.handle_success(shared, now));
    }

    #[test]
    fn allowance_is_larger_where_the_present_password_has_worked() {
        let (mut throttle, now) = (Throttle::default(), Instant::now());
        let shared = origin("192.0.2.1", "app");

        assert!(throttle.handle_success(shared, now));
        assert_eq!(fail(&mut throttle, (0..99).map(|n| (shared, n)), now), 99);
        assert!(throttle.handle_success(shared, now));

        assert_eq!(fail(&mut throttle, (99..999).map(|n| (shared, n)), now), 1);
        assert!(!throttle.handle_success(shared, now));
        assert!(throttle.handle_success(shared, now + ALLOWANCES[1].cost));

        let renewed = Origin::new(shared.address, "app", b"another hash");
        assert_eq!(fail(&mut throttle, (0..99).map(|n| (renewed, n)), now), 10);
    }

    #[test]
    fn flood_of_names_neither_fills_memory_nor_frees_a_guesser() {
        let (mut throttle, now) = (Throttle::default(), Instant::now());
        let guesser = origin("192.0.2.1", "app");
        let flood = (0..2 * ORIGINS_MAX).map(|n| (origin("192.0.2.1", &n.to_string()), 0));

        fail(
            &mut throttle,
            (0..10).map(|n| (guesser, n)).chain(flood),
            now,
        );
        assert!(throttle.guesses.len() <= ORIGINS_MAX);
        assert!(!throttle.handle_success(guesser, now));
    }
}
