// Answers "when did work go on after this moment?". Only a message that was first published after the moment counts,
// since a worker whose link is dead can still finish what it holds.
import type { Entry } from "./ledger.ts"
import type { QueueName } from "./workload.ts"

interface Mark {
  readonly sentAt: number
  readonly at: number
}

export class Progress {
  /** For each actor and queue, every message that was newer than all before it. */
  readonly #marks = new Map<string, Array<Mark>>()

  /** An actor's entries must come in order. */
  add(actor: string, entry: Entry): void {
    const done =
      entry._tag === "Confirmed"
        ? entry.messages
        : entry._tag === "Ended"
          ? entry.attempts.filter(({ result }) => result === "succeeded")
          : []
    const key = `${actor} on ${entry.queue}`
    const marks = this.#marks.get(key) ?? []
    this.#marks.set(key, marks)
    for (const { sentAt } of done)
      if (sentAt > (marks.at(-1)?.sentAt ?? -Infinity)) marks.push({ sentAt, at: entry.at })
  }

  /** When the last of the actors had got such a message through the last of the queues, and which that was. */
  resumed(
    since: number,
    actors: ReadonlyArray<string>,
    queues: ReadonlyArray<QueueName>
  ): { at: number; last: string } {
    return actors
      .flatMap((actor) => queues.map((queue) => `${actor} on ${queue}`))
      .map((last) => ({ last, at: this.#marks.get(last)?.find(({ sentAt }) => sentAt >= since)?.at ?? Infinity }))
      .reduce((latest, next) => (next.at > latest.at ? next : latest))
  }
}
