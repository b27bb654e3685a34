//! A channel's methods other than publishing and settling, as calls on the broker.

use bytes::Bytes;

use super::channel::{Answer, Busy, Channel, saturate, text};
use super::codec::Method;
use super::exception::{Code, Outcome};
use super::outgoing::Frames;
use crate::broker::{
    BindingEnds, Client, Conditions, ExchangeDeclaration, QueueDeclaration, Socket, Subscription,
    Target,
};
use crate::message::Table;

/// Bounds what one client can make every queue remember.
const CONSUMERS_MAX: usize = 65_536;

impl Answer {
    fn new(channel: u16, method: &Method<'_>) -> Self {
        let mut frame = Vec::new();
        method.write_frame(channel, &mut frame);
        Self {
            frame,
            declared: None,
        }
    }
}

impl Channel {
    /// False if the method must wait for the publishes before it.
    #[inline(never)]
    pub(super) fn try_rare_method(
        &mut self,
        method: Method<'_>,
        frames: &mut Frames<'_>,
    ) -> Outcome<bool> {
        self.session.flush(Socket::Behind);
        let must_wait = match method {
            // A deletion may overtake publishes on their way to another node.
            Method::QueueDelete { .. } => !self.session.is_settled(),
            Method::QueueDeclare { .. } | Method::QueuePurge { .. } | Method::BasicGet { .. } => {
                self.session.unsent_size() > 0
            }
            _ => false,
        };
        if must_wait {
            return Ok(false);
        }

        let ids = method.id();
        let busy = match ids.0 {
            40 => self.exchange_method(method, frames.channel)?,
            50 => self.queue_method(method, frames.channel)?,
            60 => self.basic_method(method, frames)?,
            90 => self.transaction_method(method, frames)?,
            _ => self.other_method(method, frames).map(|()| None)?,
        };
        self.busy = busy.map(|busy| (busy, ids));
        Ok(true)
    }

    fn other_method(&mut self, method: Method<'_>, frames: &mut Frames<'_>) -> Outcome {
        match method {
            Method::ChannelOpen => {
                return Err(Code::ChannelError.with("second 'channel.open' seen"));
            }
            Method::ChannelClose { .. } => {
                self.start_closing(None);
                self.flush(Socket::Closing, frames);
            }
            Method::ChannelFlow { active: true } => {
                frames.method(&Method::ChannelFlowOk { active: true })
            }
            Method::ChannelFlow { active: false } => {
                return Err(Code::NotImplemented.with("active=false"));
            }
            Method::AccessRequest { .. } => frames.method(&Method::AccessRequestOk { ticket: 1 }),
            Method::ConfirmSelect { no_wait } => {
                self.session.enable_confirms()?;
                if !no_wait {
                    frames.method(&Method::ConfirmSelectOk);
                }
            }
            _ => return unimplemented_method(),
        }
        Ok(())
    }

    fn transaction_method(
        &mut self,
        method: Method<'_>,
        frames: &mut Frames<'_>,
    ) -> Outcome<Option<Busy>> {
        match method {
            Method::TxSelect => {
                self.session.enable_transactions()?;
                frames.method(&Method::TxSelectOk);
            }
            Method::TxRollback => {
                self.session.roll_back()?;
                frames.method(&Method::TxRollbackOk);
            }
            Method::TxCommit => {
                self.session.commit()?;
                return Ok(Some(Busy::Commit));
            }
            _ => return unimplemented_method(),
        }
        Ok(None)
    }

    fn exchange_method(&mut self, method: Method<'_>, channel: u16) -> Outcome<Option<Busy>> {
        let is_bind = matches!(method, Method::ExchangeBind { .. });

        match method {
            Method::ExchangeDeclare {
                exchange,
                kind,
                passive,
                durable,
                auto_delete,
                internal,
                no_wait,
                arguments,
            } => {
                let declaration = ExchangeDeclaration {
                    name: name(exchange)?,
                    kind: text(kind)?.into(),
                    is_durable: durable,
                    is_auto_delete: auto_delete,
                    is_internal: internal,
                    arguments,
                };
                self.start(no_wait, async move |client| {
                    match passive {
                        true => client.check_exchange(&declaration.name)?,
                        false => client.declare_exchange(declaration).await?,
                    }
                    Ok(Answer::new(channel, &Method::ExchangeDeclareOk))
                })
            }
            Method::ExchangeDelete {
                exchange,
                if_unused,
                no_wait,
            } => {
                let exchange = name(exchange)?;
                self.start(no_wait, async move |client| {
                    client.delete_exchange(&exchange, if_unused).await?;
                    Ok(Answer::new(channel, &Method::ExchangeDeleteOk))
                })
            }
            Method::ExchangeBind {
                destination,
                source,
                routing_key,
                no_wait,
                arguments,
            }
            | Method::ExchangeUnbind {
                destination,
                source,
                routing_key,
                no_wait,
                arguments,
            } => {
                let target = Target::Exchange(name(destination)?);
                let ends = ends(source, target, routing_key, arguments)?;
                let done = if is_bind {
                    Method::ExchangeBindOk
                } else {
                    Method::ExchangeUnbindOk
                };
                self.change_binding(is_bind, ends, no_wait, Answer::new(channel, &done))
            }
            _ => unimplemented_method(),
        }
    }

    fn queue_method(&mut self, method: Method<'_>, channel: u16) -> Outcome<Option<Busy>> {
        match method {
            Method::QueueDeclare {
                queue,
                passive,
                durable,
                exclusive,
                auto_delete,
                no_wait,
                arguments,
            } => {
                let declaration = QueueDeclaration {
                    name: name(queue)?,
                    is_durable: durable,
                    is_exclusive: exclusive,
                    is_auto_delete: auto_delete,
                    arguments,
                    home: None,
                };
                self.start(no_wait, async move |client| {
                    declare_queue(client, declaration, passive, channel).await
                })
            }
            Method::QueueBind {
                queue,
                exchange,
                routing_key,
                no_wait,
                arguments,
            } => {
                let ends = self.queue_ends(queue, exchange, routing_key, arguments)?;
                self.change_binding(
                    true,
                    ends,
                    no_wait,
                    Answer::new(channel, &Method::QueueBindOk),
                )
            }
            Method::QueueUnbind {
                queue,
                exchange,
                routing_key,
                arguments,
            } => {
                let ends = self.queue_ends(queue, exchange, routing_key, arguments)?;
                self.change_binding(
                    false,
                    ends,
                    false,
                    Answer::new(channel, &Method::QueueUnbindOk),
                )
            }
            Method::QueuePurge { queue, no_wait } => {
                let queue = self.client.find_queue_to_purge(&self.queue_name(queue)?)?;
                self.start(no_wait, async move |client| {
                    let message_count = saturate(client.purge(&queue).await?);
                    Ok(Answer::new(
                        channel,
                        &Method::QueuePurgeOk { message_count },
                    ))
                })
            }
            Method::QueueDelete {
                queue,
                if_unused,
                if_empty,
                no_wait,
            } => {
                let (queue, conditions) = (
                    self.queue_name(queue)?,
                    Conditions {
                        if_unused,
                        if_empty,
                    },
                );
                self.start(no_wait, async move |client| {
                    let message_count = saturate(client.delete_queue(&queue, conditions).await?);
                    Ok(Answer::new(
                        channel,
                        &Method::QueueDeleteOk { message_count },
                    ))
                })
            }
            _ => unimplemented_method(),
        }
    }

    fn basic_method(
        &mut self,
        method: Method<'_>,
        frames: &mut Frames<'_>,
    ) -> Outcome<Option<Busy>> {
        match method {
            Method::BasicQos {
                prefetch_size: size @ 1..,
                ..
            } => Err(Code::NotImplemented.with(format!("prefetch_size!=0 ({size})"))),
            Method::BasicQos {
                prefetch_count,
                global: true,
                ..
            } => {
                self.session.set_shared_prefetch(prefetch_count.into());
                Ok(Some(Busy::Qos))
            }
            Method::BasicQos { prefetch_count, .. } => {
                self.prefetch = prefetch_count.into();
                self.session
                    .report_modes(|modes| modes.prefetch = self.prefetch);
                frames.method(&Method::BasicQosOk);
                Ok(None)
            }
            Method::BasicConsume {
                queue,
                consumer_tag,
                no_ack,
                exclusive,
                no_wait,
                arguments,
                ..
            } => {
                let subscription = Subscription::new(self.prefetch, no_ack, exclusive);
                let (tag, queue) = (
                    self.new_consumer_tag(consumer_tag)?,
                    self.queue_name(queue)?,
                );

                let id = self.session.subscribe(&queue, subscription, &arguments)?;
                self.session.introduce_consumer(id, &tag, &arguments);
                self.consumer_tags.insert(id, tag.clone());
                self.consumers.insert(tag, id);
                Ok(Some(Busy::Consume { id, no_wait }))
            }
            Method::BasicCancel {
                consumer_tag,
                no_wait,
            } => {
                self.session
                    .cancel(self.consumers.get(consumer_tag).copied());
                Ok(Some(Busy::Cancel {
                    tag: consumer_tag.into(),
                    no_wait,
                }))
            }
            Method::BasicGet { queue, no_ack } => {
                self.session.fetch(&self.queue_name(queue)?, no_ack)?;
                Ok(Some(Busy::Get))
            }
            Method::BasicRecover { requeue: true }
            | Method::BasicRecoverAsync { requeue: true } => {
                self.session.recover();
                if let Method::BasicRecover { .. } = method {
                    frames.method(&Method::BasicRecoverOk);
                }
                Ok(None)
            }
            Method::BasicRecover { .. } | Method::BasicRecoverAsync { .. } => {
                Err(Code::NotImplemented.with("requeue=false"))
            }
            Method::BasicPublish { .. } => Err(Code::NotImplemented.with("immediate=true")),
            // Some clients answer the server's cancel.
            Method::BasicCancelOk { .. } => Ok(None),
            _ => unimplemented_method(),
        }
    }

    fn start(
        &mut self,
        no_wait: bool,
        operation: impl AsyncFnOnce(Client) -> Outcome<Answer> + 'static,
    ) -> Outcome<Option<Busy>> {
        self.operation = Some(Box::pin(operation(self.client.clone())));
        Ok(Some(Busy::Operation { no_wait }))
    }

    fn change_binding(
        &mut self,
        is_bind: bool,
        ends: BindingEnds,
        no_wait: bool,
        done: Answer,
    ) -> Outcome<Option<Busy>> {
        self.start(no_wait, async move |client| {
            match is_bind {
                true => client.bind(ends).await?,
                false => client.unbind(ends).await?,
            }
            Ok(done)
        })
    }

    /// No name means the queue that the channel declared last.
    fn queue_name(&self, queue: &[u8]) -> Outcome<String> {
        match (queue, &self.last_declared) {
            ([], Some(last)) => Ok(last.clone()),
            ([], None) => Err(Code::NotFound.with("no previously declared queue")),
            _ => name(queue),
        }
    }

    /// With neither a queue nor a key, the key is the name of the queue declared last.
    fn queue_ends(
        &self,
        queue: &[u8],
        exchange: &[u8],
        key: &[u8],
        arguments: Table,
    ) -> Outcome<BindingEnds> {
        let name = self.queue_name(queue)?;
        let key = if queue.is_empty() && key.is_empty() {
            name.as_bytes()
        } else {
            key
        };
        ends(exchange, Target::Queue(name.clone()), key, arguments)
    }

    fn new_consumer_tag(&self, asked: &[u8]) -> Outcome<Vec<u8>> {
        if self.client.consumer_count() >= CONSUMERS_MAX {
            let reason = format!("reached maximum ({CONSUMERS_MAX}) of consumers per connection");
            Err(Code::NotAllowed.with(reason))
        } else if self.consumers.contains_key(asked) {
            let tag = String::from_utf8_lossy(asked);
            Err(Code::NotAllowed.with(format!("attempt to reuse consumer tag '{tag}'")))
        } else if asked.is_empty() {
            Ok(self.client.make_up_name("amq.ctag-").into())
        } else {
            Ok(asked.into())
        }
    }
}

async fn declare_queue(
    client: Client,
    declaration: QueueDeclaration,
    is_passive: bool,
    channel: u16,
) -> Outcome<Answer> {
    let (name, counts) = if let Some(counts) = client.declare_reply_queue(&declaration.name).await?
    {
        (declaration.name.into(), counts)
    } else if is_passive {
        let queue = client.find_queue(&declaration.name)?;
        (queue.record.name.clone(), client.count(&queue).await?)
    } else {
        client.declare_queue(declaration).await?
    };

    let declared = Method::QueueDeclareOk {
        queue: name.as_bytes(),
        message_count: saturate(counts.ready),
        consumer_count: saturate(counts.consumers),
    };
    Ok(Answer {
        declared: Some(name.to_string()),
        ..Answer::new(channel, &declared)
    })
}

fn ends(source: &[u8], target: Target, key: &[u8], arguments: Table) -> Outcome<BindingEnds> {
    Ok(BindingEnds {
        source: name(source)?,
        target,
        routing_key: Bytes::copy_from_slice(key),
        arguments,
    })
}

/// RabbitMQ drops line breaks from names.
fn name(short_string: &[u8]) -> Outcome<String> {
    Ok(text(short_string)?.replace(['\r', '\n'], ""))
}

fn unimplemented_method<T>() -> Outcome<T> {
    Err(Code::CommandInvalid.with("unimplemented method"))
}
