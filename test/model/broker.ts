// One queue behind the Transport interface. It does nothing until it is told to, and notes each settlement that breaks
// a rule. Every item is delivered with a new serial in its body, which ties a handler's call and a copy to one delivery.
import { Effect } from "effect"
import * as Table from "../../src/internal/format/table.ts"
import * as Pack from "../../src/internal/packing/format.ts"
import { connectionLost } from "../../src/internal/transport/errors.ts"

const json = (value) => Buffer.from(JSON.stringify(value))

const envelopeOf = ({ deliveries, headers, packed }, tickets) => {
  const count = Table.encode({ "x-delivery-count": deliveries || undefined })
  const items = tickets.map(({ item, serial }) => ({ messageId: item.name, body: json({ ...item, serial }) }))
  const size = items.reduce((sum, item) => sum + Pack.sizeOf(item), 0)
  return {
    exchange: "jobs_routes",
    routingKey: "jobs",
    redelivered: deliveries > 0,
    body: packed ? Pack.encode(items, size) : items[0].body,
    properties: {
      messageId: packed ? "pack" : items[0].messageId,
      contentType: packed ? Pack.CONTENT_TYPE : "application/json",
      headers: Buffer.concat([packed ? Table.encode({ [Pack.VERSION_HEADER]: Pack.VERSION }) : headers, count])
    }
  }
}

/** `note` hears of each kind of event, so that a test can show that its scenarios reach them. */
export const makeBroker = (type, note) => {
  const ready = []
  /** One for each item of each delivery, by serial. It is `safe` once its work is done or its copy is confirmed. */
  const tickets = []
  const dead = []
  const breaches = []
  const connections = new Set()
  const channels = new Set()
  /** Publishes and cancels that wait for their answer. */
  const publishes = new Set()
  const cancels = new Set()

  const putBack = ({ message }) => ready.unshift({ ...message, deliveries: message.deliveries + 1 })

  const deadLetter = (ticket) => {
    if (!ticket.mayDie) breaches.push(`${ticket.item.name} was dead-lettered without cause`)
    dead.push(ticket.item.name)
  }

  const settleOne = (channel, tag, verdict) => {
    const delivery = channel.unacked.get(tag)
    channel.unacked.delete(tag)
    note(`${verdict} of a ${delivery.message.packed ? "pack" : "message"}`)
    if (verdict === "requeue") return putBack(delivery)
    if (verdict === "reject" && type === "classic") breaches.push("a nack can lose a message of a classic queue")
    for (const ticket of delivery.tickets) {
      if (verdict === "reject") deadLetter(ticket)
      else if (!ticket.safe) breaches.push(`${ticket.item.name} was acked before its work or its copy was safe`)
    }
  }

  const settle = (channel, { multiple, tag, verdict }) => {
    if (!channel.unacked.has(tag)) return breaches.push(`tag ${tag} was settled twice, or on another channel`)
    if (multiple) note("merged ack")
    if ([...channel.unacked.keys()].some((open) => open < tag && !multiple)) note("settlement out of order")
    for (const covered of [...channel.unacked.keys()].filter((open) => (multiple ? open <= tag : open === tag))) {
      settleOne(channel, covered, verdict)
    }
  }

  const endChannel = (channel, error = connectionLost("The channel was lost")) => {
    if (!channels.delete(channel)) return
    if (channel.unacked.size > 0) note("channel ended with deliveries")
    for (const delivery of [...channel.unacked.values()].toReversed()) putBack(delivery)
    channel.unacked.clear()
    for (const publish of publishes) if (publish.channel === channel) publishes.delete(publish)
    channel.onEnd(error)
    for (const cancel of cancels)
      if (cancel.channel === channel && cancels.delete(cancel)) cancel.resume(Effect.fail(error))
  }

  const endConnection = (connection) => {
    if (!connections.delete(connection)) return
    const error = connectionLost("The connection was lost")
    connection.onEnd(error)
    for (const channel of channels) if (channel.connection === connection) endChannel(channel, error)
  }

  const openChannel = (connection, { confirms, onEnd }) => {
    const channel = { connection, confirms, onEnd, unacked: new Map(), lastTag: 0, consumer: undefined }
    channels.add(channel)
    const call = (effect) =>
      Effect.suspend(() => (channels.has(channel) ? effect : Effect.fail(connectionLost("The channel has ended"))))
    return {
      declare: () => call(Effect.void),
      inspect: () => call(Effect.succeed({ messages: ready.length, consumers: 1 })),
      publish: (message, done) => void (channels.has(channel) && publishes.add({ channel, message, done })),
      consume: (consumer) => call(Effect.sync(() => void (channel.consumer = consumer))),
      cancel: () => call(Effect.callback((resume) => void cancels.add({ channel, resume }))),
      settle: (settlements) => {
        if (channels.has(channel)) for (const settlement of settlements) settle(channel, settlement)
      },
      close: Effect.sync(() => endChannel(channel))
    }
  }

  const transport = {
    connect: ({ name, onEnd }) =>
      Effect.sync(() => {
        const connection = { name, onEnd }
        connections.add(connection)
        return {
          openChannel: (options) =>
            Effect.suspend(() =>
              connections.has(connection)
                ? Effect.succeed(openChannel(connection, options))
                : Effect.fail(connectionLost("The connection has ended"))
            ),
          close: Effect.sync(() => endConnection(connection))
        }
      })
  }

  return {
    transport,
    ready,
    tickets,
    dead,
    breaches,
    connections,
    channels,
    publishes,
    cancels,
    endChannel,
    endConnection,

    enqueue: (items, deliveries) => ready.push({ items, packed: items.length > 1, deliveries, headers: Table.empty }),

    /** Delivers the next message, if a consumer has room for it. */
    deliver: () => {
      const channel = [...channels].find(({ consumer, unacked }) => consumer && unacked.size < consumer.prefetch)
      if (channel === undefined || ready.length === 0) return false
      const message = { ...ready.shift() }
      const marks = Table.decode(message.headers)
      const counted = { ...message, deliveries: type === "classic" ? 0 : message.deliveries }
      const suspect = marks["x-crash-suspect"] !== undefined
      if (suspect) note("suspect delivered")
      const own = message.items.map((item, index) => ({
        item,
        channel,
        serial: tickets.length + index,
        suspect,
        mayDie: item.malformed || (suspect && counted.deliveries >= 4)
      }))
      tickets.push(...own)
      channel.unacked.set(++channel.lastTag, { message, tickets: own })
      channel.consumer.onMessage({
        ...envelopeOf(counted, own),
        redelivered: message.deliveries > 0,
        tag: channel.lastTag
      })
      return true
    },

    /** A retry's wait is left out: its copy goes straight to the back of the queue. */
    answer: (publish, confirmation) => {
      const { body, properties, routingKey } = publish.message
      const ticket = tickets[JSON.parse(body.toString()).serial]
      publishes.delete(publish)
      note(`copy ${confirmation}`)
      if (confirmation === "confirmed") {
        ticket.safe = true
        if (routingKey === "jobs_dlq") deadLetter(ticket)
        else ready.push({ items: [ticket.item], packed: false, deliveries: 0, headers: properties.headers })
      }
      publish.done(confirmation)
    },

    answerCancels: () => {
      for (const cancel of cancels) {
        cancels.delete(cancel)
        cancel.channel.consumer = undefined
        cancel.resume(Effect.void)
      }
    }
  }
}
