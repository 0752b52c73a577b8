"""`yolort verify`."""

from yolort.cli.common import DeviceOption, JsonOption, PlanArgument, check_json_file, report


def command(plan: PlanArgument, device: DeviceOption = None, json_file: JsonOption = None) -> None:
    """Check a plan on this machine against the model's outputs in its record."""
    from yolort.verification.verify import summary, verify

    check_json_file(json_file, plan, f"{plan}.json")
    agreement = verify(plan, device)
    report(json_file, agreement, summary(agreement))
