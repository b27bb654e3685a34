//! Looks at messages without delivering them: for whoever browses, and for the oldest one's age.

use smallvec::SmallVec;

use super::{QueueLog, Server};
use crate::message::Excerpt;
use crate::queue::board::Details;
use crate::queue::request::{Answer, Browse, ChannelId, Epoch, Glimpse, News, Standing};
use crate::storage::Position;

/// An answer ends early once it is this large.
const ANSWER_SIZE_MAX: usize = 4 << 20;

#[derive(Default)]
pub struct Looking {
    browsers: Vec<Browser>,
    /// The first message of each lane when it was last looked at, and when that was published.
    heads: SmallVec<[(Position, u64); 1]>,
}

struct Browser {
    channel: ChannelId,
    epoch: Epoch,
    /// What is left to skip and to find.
    wish: Browse,
    from: Position,
    found: Vec<Glimpse>,
    size: usize,
}

impl Server {
    pub(super) fn start_browsing(&mut self, channel: ChannelId, wish: Browse) {
        let epoch = self.attachments.get(&channel).map(|known| known.epoch);

        self.looking.browsers.extend(epoch.map(|epoch| Browser {
            channel,
            epoch,
            wish,
            from: 0,
            found: Vec::new(),
            size: 0,
        }));
    }

    pub(super) fn serve_browsers(&mut self, log: &mut QueueLog) {
        for mut browser in std::mem::take(&mut self.looking.browsers) {
            if !self.is_current(browser.channel, browser.epoch) {
                continue;
            }

            match self.browse(log, &mut browser) {
                Some(()) => self.send(
                    browser.channel,
                    News::Answer(Answer::Browsed(browser.found)),
                ),
                None => self.looking.browsers.push(browser),
            }
        }
    }

    /// `None` while bodies are being fetched.
    fn browse(&self, log: &mut QueueLog, browser: &mut Browser) -> Option<()> {
        while browser.wish.count > 0
            && browser.size < ANSWER_SIZE_MAX
            && !self.dispatcher.has_unreadable()
        {
            let Some(run) = log.store().heads(browser.from).next() else {
                break;
            };
            let skipped = browser.wish.skip.min(run.end - run.start);
            browser.wish.skip -= skipped;
            browser.from = run.start + skipped;
            if skipped > 0 {
                continue;
            }

            let position = run.start;
            let batch = log.store().read_aside(position..position + 1, 1)?;
            let returns = self.dispatcher.returns.get(&position).copied();
            for message in batch.messages() {
                let body_size_max = browser.wish.body_size_max;
                let excerpt = Excerpt::new(&message, returns.unwrap_or(0), body_size_max);

                browser.size += excerpt.size();
                browser.found.push(Glimpse {
                    standing: self.standing_of(position),
                    was_delivered: self.dispatcher.delivered_end().has_passed(position),
                    excerpt,
                });
            }
            browser.from += 1;
            browser.wish.count -= 1;
        }
        Some(())
    }

    fn standing_of(&self, position: Position) -> Standing {
        if self.dispatcher.ready.positions().contains(position) {
            Standing::Ready
        } else if self.dead_letters.contains(position) {
            Standing::Dead
        } else {
            Standing::Held
        }
    }

    /// `None` while bodies are being fetched. The group is for the caller to fill in.
    pub fn details(&mut self, log: &mut QueueLog) -> Option<Details> {
        let known = std::mem::take(&mut self.looking.heads);
        let mut heads: SmallVec<[_; 1]> = log.store().heads(0).map(|run| run.start).collect();
        heads.retain(|_| !self.dispatcher.has_unreadable());

        for &head in &heads {
            let remembered = known.iter().find(|(position, _)| *position == head);
            self.looking.heads.extend(remembered.copied().or_else(|| {
                let batch = log.store().read_aside(head..head + 1, 1)?;
                Some((head, batch.messages().next()?.received_at_ms))
            }));
        }

        (self.looking.heads.len() == heads.len()).then(|| Details {
            oldest_at_ms: self.looking.heads.iter().map(|(_, at)| *at).min(),
            has_appetite: self.dispatcher.consumers.appetite() > 0,
            kept: self.dead_letters.kept_count(),
            active: self.active,
            group: None,
        })
    }
}
