import type * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"

/** The result of an Effect that already is one, as a synchronous codec's is. Using it saves a step of the fiber. */
export const resultNow = <A, E, R>(effect: Effect.Effect<A, E, R>): Exit.Exit<A, E> | undefined =>
  Exit.isExit(effect) ? (effect as unknown as Exit.Exit<A, E>) : undefined
