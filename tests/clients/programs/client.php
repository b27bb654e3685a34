<?php
// The scenarios of test_libraries.py, with php-amqplib.

require 'PhpAmqpLib/autoload.php';

use PhpAmqpLib\Channel\AMQPChannel;
use PhpAmqpLib\Connection\AMQPStreamConnection;
use PhpAmqpLib\Message\AMQPMessage;
use PhpAmqpLib\Wire\AMQPTable;

const WORDS = ['one', 'two', 'three'];
const DIRECT_REPLY_TO = 'amq.rabbitmq.reply-to';

/** Returns a function that waits for the next delivery. */
function subscribe(AMQPChannel $channel, string $queue, bool $autoAck): Closure
{
    $deliveries = new SplQueue();
    $channel->basic_consume($queue, no_ack: $autoAck, callback: $deliveries->enqueue(...));

    return function () use ($channel, $deliveries): AMQPMessage {
        while ($deliveries->isEmpty()) {
            $channel->wait();
        }
        return $deliveries->dequeue();
    };
}

function consume(AMQPChannel $sender, AMQPChannel $receiver, string $queue): void
{
    $sender->confirm_select();
    $sender->set_nack_handler(fn () => throw new RuntimeException('a publish was not confirmed'));
    foreach (WORDS as $number => $word) {
        $properties = [
            'delivery_mode' => AMQPMessage::DELIVERY_MODE_PERSISTENT,
            'content_type' => 'text/plain',
            'application_headers' => new AMQPTable(['number' => $number]),
        ];
        $sender->basic_publish(new AMQPMessage($word, $properties), '', $queue);
    }
    $sender->wait_for_pending_acks();

    $nextDelivery = subscribe($receiver, $queue, autoAck: false);
    foreach (WORDS as $_) {
        $delivery = $nextDelivery();
        $headers = $delivery->get('application_headers')->getNativeData();
        echo "{$delivery->getBody()} {$delivery->get('content_type')} {$headers['number']}\n";
        $delivery->ack();
    }
}

function call(AMQPChannel $caller, AMQPChannel $server, string $queue, string $replyTo): void
{
    $nextRequest = subscribe($server, $queue, autoAck: false);
    $nextReply = subscribe($caller, $replyTo, autoAck: true);

    foreach (WORDS as $number => $word) {
        $asking = ['reply_to' => $replyTo, 'correlation_id' => "call-$number"];
        $caller->basic_publish(new AMQPMessage($word, $asking), '', $queue);

        $request = $nextRequest();
        $answering = ['correlation_id' => $request->get('correlation_id')];
        $answer = new AMQPMessage(strtoupper($request->getBody()), $answering);
        $server->basic_publish($answer, '', $request->get('reply_to'));
        $request->ack();

        $reply = $nextReply();
        echo "{$reply->getBody()} {$reply->get('correlation_id')}\n";
    }
}

[, $scenario, $queue, $queueType, $senderPort, $receiverPort] = $argv;
$sending = new AMQPStreamConnection('127.0.0.1', $senderPort, 'guest', 'guest');
$receiving = new AMQPStreamConnection('127.0.0.1', $receiverPort, 'guest', 'guest');
[$sender, $receiver] = [$sending->channel(), $receiving->channel()];
$arguments = new AMQPTable(['x-queue-type' => $queueType]);
$sender->queue_declare($queue, durable: true, auto_delete: false, arguments: $arguments);
$receiver->basic_qos(0, 1, false);

match ($scenario) {
    'consume' => consume($sender, $receiver, $queue),
    'call' => call($sender, $receiver, $queue, $sender->queue_declare(exclusive: true)[0]),
    'call-direct' => call($sender, $receiver, $queue, DIRECT_REPLY_TO),
};

$receiving->close();
$sending->close();
