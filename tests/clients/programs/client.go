// The scenarios of test_libraries.py, with amqp091-go.
package main

import (
	"bytes"
	"context"
	"fmt"
	"os"

	amqp "github.com/rabbitmq/amqp091-go"
)

const directReplyTo = "amq.rabbitmq.reply-to"

var words = []string{"one", "two", "three"}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func main() {
	scenario, queue, queueType := os.Args[1], os.Args[2], os.Args[3]
	sending := must(amqp.Dial("amqp://guest:guest@127.0.0.1:" + os.Args[4]))
	receiving := must(amqp.Dial("amqp://guest:guest@127.0.0.1:" + os.Args[5]))
	sender, receiver := must(sending.Channel()), must(receiving.Channel())
	must(sender.QueueDeclare(queue, true, false, false, false, amqp.Table{"x-queue-type": queueType}))
	check(receiver.Qos(1, 0, false))

	switch scenario {
	case "consume":
		consume(sender, receiver, queue)
	case "call":
		call(sender, receiver, queue, must(sender.QueueDeclare("", false, true, true, false, nil)).Name)
	case "call-direct":
		call(sender, receiver, queue, directReplyTo)
	default:
		panic(scenario)
	}

	check(receiver.Close())
	check(receiving.Close())
	check(sending.Close())
}

func publish(channel *amqp.Channel, queue string, message amqp.Publishing) {
	check(channel.PublishWithContext(context.Background(), "", queue, false, false, message))
}

func subscribe(channel *amqp.Channel, queue string, autoAck bool) <-chan amqp.Delivery {
	return must(channel.Consume(queue, "", autoAck, false, false, false, nil))
}

func consume(sender, receiver *amqp.Channel, queue string) {
	check(sender.Confirm(false))
	confirms := sender.NotifyPublish(make(chan amqp.Confirmation, len(words)))
	for number, word := range words {
		publish(sender, queue, amqp.Publishing{
			DeliveryMode: amqp.Persistent,
			ContentType:  "text/plain",
			Headers:      amqp.Table{"number": number},
			Body:         []byte(word),
		})
	}
	for range words {
		if !(<-confirms).Ack {
			panic("a publish was not confirmed")
		}
	}

	deliveries := subscribe(receiver, queue, false)
	for range words {
		delivery := <-deliveries
		fmt.Println(string(delivery.Body), delivery.ContentType, delivery.Headers["number"])
		check(delivery.Ack(false))
	}
}

func call(caller, server *amqp.Channel, queue, replyTo string) {
	requests, replies := subscribe(server, queue, false), subscribe(caller, replyTo, true)

	for number, word := range words {
		id := fmt.Sprint("call-", number)
		publish(caller, queue, amqp.Publishing{ReplyTo: replyTo, CorrelationId: id, Body: []byte(word)})

		request := <-requests
		answer := amqp.Publishing{CorrelationId: request.CorrelationId, Body: bytes.ToUpper(request.Body)}
		publish(server, request.ReplyTo, answer)
		check(request.Ack(false))

		reply := <-replies
		fmt.Println(string(reply.Body), reply.CorrelationId)
	}
}
