/** @param {number} milliseconds */
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * Runs work now and then at intervals, but never twice at once and not in a hidden tab.
 * @param {AbortSignal} signal
 * @param {() => Promise<void>} work
 * @param {(error?: unknown) => void} report Gets each round's error, or nothing.
 * @returns {() => Promise<void>} Runs an extra round.
 */
export function poll(signal, work, report, interval = 2000) {
  let last = Promise.resolve();
  const round = () => (last = last.then(work).then(() => report(), report));
  (async () => {
    await round();
    for (await sleep(interval); !signal.aborted; await sleep(interval)) {
      if (!document.hidden) await round();
    }
  })();
  return round;
}
