// Reads dead letters and leaves them where they are.
import * as Effect from "effect/Effect"
import * as Option from "effect/Option"
import * as Stream from "effect/Stream"
import type { BrokerError } from "../../BrokerError.ts"
import type * as DeadLetters from "../../DeadLetters.ts"
import type * as WorkQueue from "../../WorkQueue.ts"
import type { Broker } from "../connection/core.ts"
import type { Message } from "../format/message.ts"
import { letterOf } from "./letter.ts"
import { select } from "./select.ts"

export interface Seen {
  readonly letter: DeadLetters.DeadLetter
  /** As it is on the wire. */
  readonly message: Message
}

export const look = (queue: WorkQueue.Any, options: DeadLetters.Options): Stream.Stream<Seen, BrokerError, Broker> =>
  Stream.unwrap(
    Effect.map(select(queue, options), ({ ended, next, scan }) =>
      Stream.paginate(undefined, () =>
        Effect.gen(function* () {
          const matches = ended() ? [] : yield* next()
          yield* scan.keep(matches)
          const seen = matches.map(({ message }) => ({ message, letter: letterOf(message, scan.source) }))
          return [seen, ended() ? Option.none() : Option.some(undefined)] as const
        })
      )
    )
  )
