// The broker's side of a channel: its consumers, and what they have not settled.
import type { ConsumeOptions, Incoming, Settlement, Verdict } from "../transport.ts"
import type { Entry } from "./backlog.ts"
import { transmitted } from "./message.ts"
import type { Queue, Subscriber } from "./queue.ts"
import { preconditionFailed } from "./replies.ts"

interface Consumer extends Subscriber {
  readonly queue: Queue
}

export class Deliveries {
  readonly #consumers = new Map<string, Consumer>()
  /** By tag, rising. */
  readonly #unsettled = new Map<number, readonly [Consumer, Entry]>()
  #lastTag = 0

  has(consumerTag: string): boolean {
    return this.#consumers.has(consumerTag)
  }

  consume(queue: Queue, { prefetch, tag }: ConsumeOptions, send: (message: Incoming) => void): void {
    const consumer: Consumer = {
      queue,
      credit: prefetch || Infinity,
      deliver: (entry) => {
        this.#unsettled.set(++this.#lastTag, [consumer, entry])
        send({ ...transmitted(queue.asDelivered(entry)), tag: this.#lastTag, redelivered: entry.returns > 0 })
      }
    }
    this.#consumers.set(tag, consumer)
    queue.subscribers.add(consumer)
    queue.flow()
  }

  cancel(consumerTag: string): void {
    const consumer = this.#consumers.get(consumerTag)
    this.#consumers.delete(consumerTag)
    consumer?.queue.subscribers.delete(consumer)
    consumer?.queue.flow()
  }

  settle({ multiple, tag, verdict }: Settlement): void {
    if (!this.#unsettled.has(tag)) throw preconditionFailed(`unknown delivery tag ${tag}`)
    for (const queue of this.#end(multiple ? this.#unsettled.keys() : [tag], tag, verdict)) queue.flow()
  }

  /** The first step of a close. Channels that end together all take it first, so none is sent what another gives up. */
  unsubscribe(): void {
    for (const consumer of this.#consumers.values()) consumer.queue.subscribers.delete(consumer)
  }

  close(): void {
    this.unsubscribe()
    const queues = this.#end(this.#unsettled.keys(), Infinity, "requeue")
    for (const { queue } of this.#consumers.values()) queues.add(queue)
    this.#consumers.clear()
    for (const queue of queues) queue.flow()
  }

  #end(tags: Iterable<number>, last: number, verdict: Verdict): Set<Queue> {
    const queues = new Set<Queue>()
    for (const tag of tags) {
      const unsettled = this.#unsettled.get(tag)
      if (tag > last || unsettled === undefined) break
      const [consumer, entry] = unsettled
      this.#unsettled.delete(tag)
      consumer.credit++
      consumer.queue.settle(entry, verdict)
      queues.add(consumer.queue)
    }
    return queues
  }
}
