"""The program of the detached driver that `background.start` starts. It reads its order from standard input."""

import sys
from pkgutil import resolve_name

from arno.encoding import decode
from arno.engine.prefect.terminal import display
from arno.engine.runs import background
from arno.engine.runs.flow_names import find_flow
from arno.engine.runs.launch_options import Launch, launch
from arno.engine.runs.starter import take_starter
from arno.errors import ArnoError, Refused
from arno.site.site_file import Site


def main() -> int:
    """Run the flow that the order names to its end, and return the exit status."""
    starter = take_starter()
    order = background.DriverOrder.model_validate_json(sys.stdin.buffer.read())
    try:
        site = Site.load()
        options = Launch(
            site=site,
            overrides=order.overrides,
            asker=order.asker,
            upgrades_packages=order.upgrades_packages,
            note=order.note,
            notify=order.notify,
        )
        if starter:
            starter.awaits(options)
        launch.set(options)
        with site.in_use():
            # This imports Prefect, which sets up logging, so it comes before the display.
            flow = resolve_name(order.flow) if order.flow.startswith("arno.flows.") else find_flow(order.flow)
            with display(is_detached=True) as options.display.progress:
                flow(**{name: decode(value) for name, value in order.parameters.items()})
    except ArnoError as error:
        print(f"arno: {error}", file=sys.stderr)
        return background.REFUSED_STATUS if isinstance(error, Refused) else 1
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
