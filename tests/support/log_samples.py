"""Small logs in the formats that have a signature. Each holds `U` and `Y`, sampled at 50 Hz."""

import io
import json

import h5py
import numpy as np
from nptdms import ChannelObject, TdmsWriter
from scipy.io import savemat

U = [0.5, -1.25, 2.0, 0.75, -0.5, 1.5]
Y = [10.5, 12.25, 11.0, 9.75, 13.5, 10.25]
TIMES = [0.0, 0.02, 0.04, 0.06, 0.08, 0.1]


def format_rows(row_format, indices=range(6)):
    """Format a line for each sample, from its index `i`, time `t` and values `u` and `y`."""
    return "".join(row_format.format(i=i, t=TIMES[i], u=U[i], y=Y[i]) + "\n" for i in indices)


def format_side_settings(settings, row_format):
    return "".join(format_rows(row_format.replace("@", [*settings, *[",,"] * 6][i]), [i]) for i in range(6))


def format_lvm_segment(rows, clock="10:00:00.5", x0=0.0, sample_count=6, period=0.02):
    return (
        f"\t\nChannels\t2\t\t\nSamples\t{sample_count}\t{sample_count}\t\nDate\t2024/03/01\t2024/03/01\t\n"
        f"Time\t{clock}\t{clock}\t\nY_Unit_Label\tVolts\trpm\t\nX_Dimension\tTime\tTime\t\n"
        f"X0\t{x0:E}\t{x0:E}\t\nDelta_X\t{period}\t{period}\t\n***End_of_Header***\t\t\t\n"
        f"X_Value\tu\ty\tComment\n{rows}"
    )


def write_mat(variables, **options):
    savemat(buffer := io.BytesIO(), variables, **options)
    return buffer.getvalue()


def write_mat_73(variables):
    """Write as MATLAB does: HDF5 after a text header, with reversed axes and a group for each struct."""

    def write_group(group, fields):
        for name, value in fields.items():
            if isinstance(value, dict):
                write_group(group.create_group(name), value)
            else:
                group.create_dataset(name, data=np.atleast_2d(value), track_times=False)
            group[name].attrs["MATLAB_class"] = np.bytes_("struct" if isinstance(value, dict) else "double")

    with h5py.File(buffer := io.BytesIO(), "w", userblock_size=512) as file:
        write_group(file, variables)
    return b"MATLAB 7.3 MAT-file".ljust(512) + buffer.getvalue()[512:]


def write_tdms(*segments):
    """Each segment is a list of (group, channel, values, properties)."""
    with TdmsWriter(buffer := io.BytesIO()) as writer:
        for channels in segments:
            writer.write_segment([ChannelObject(*item[:2], np.array(item[2]), item[3]) for item in channels])
    return buffer.getvalue()


LVM_HEADER = (
    "LabVIEW Measurement\t\nWriter_Version\t2\nReader_Version\t2\nSeparator\tTab\nDecimal_Separator\t.\n"
    "Date\t2024/03/01\nTime\t10:00:00.5\n***End_of_Header***\t\n"
)
_LVM = LVM_HEADER + format_lvm_segment(format_rows("{t}\t{u}\t{y}"))
_TDS_SETTINGS = ["Record Length,6,", "Sample Interval,2e-2,", ",,", "Source,CH1,", "Vertical Units,V,"]
_MSO_SETTINGS = "Model,MSO44\n\nSample Interval,2e-2{0}\nRecord Length,6{0}\nVertical Units,V{1}\n,\n"
_INFINIIUM_SETTINGS = (
    ",Channel 1,Channel 2\nRevision:,0,0\nPoints:,6,6\nXInc:,2E-2,2E-2\nXOrg:,0,0\nUnits:,Second,Second\n"
    "YInc:,1E-4,1E-4\nUnits:,Volt,Ampere\nDate:,1 MAR 2024,1 MAR 2024\n"
)
_WAVEFORM = {"wf_increment": 0.02, "wf_start_offset": 0.0, "unit_string": "Volts"}
_EDGE_IMPULSE = {
    "protected": {"ver": "v1", "alg": "none"},
    "signature": "00",
    "payload": {
        "interval_ms": 20,
        "sensors": [{"name": "u", "units": "m/s2"}, {"name": "y", "units": "N/A"}],
        "values": [*zip(U, Y, strict=True)],
    },
}

# file name -> (content, the name and unit of the column of U and, if the file has it, of Y)
SAMPLES = {
    "one_x.lvm": (_LVM, {"u": "V", "y": "rpm"}),
    "decimal_commas.lvm": (_LVM.replace(".", ",").replace("\n", "\r\n"), {"u": "V", "y": "rpm"}),
    "comma_delimited.txt": (_LVM.replace("\t", ","), {"u": "V", "y": "rpm"}),
    "no_x.lvm": (LVM_HEADER + format_lvm_segment(format_rows("\t{u}\t{y}\tok, 5")), {"u": "V", "y": "rpm"}),
    "multi_x.lvm": (
        LVM_HEADER + "Channels\t2\nY_Unit_Label\tg\t\tN\nDelta_X\t0.02\t\t0.02\n***End_of_Header***\n"
        "X_Value\tu\tX_Value\ty\tComment\n***Start_Special***\n1\t2\n***End_Special***\n"
        + format_rows("{t}\t{u}\t{t}\t{y}"),
        {"u": "g", "y": "N"},
    ),
    "segments.lvm": (
        LVM_HEADER
        + format_lvm_segment(format_rows("\t{u}\t{y}", range(3)))
        + format_lvm_segment(format_rows("\t{u}\t{y}", range(3, 6)), "10:00:00.563"),
        {"u": "V", "y": "rpm"},
    ),
    "single_values.lvm": (
        LVM_HEADER
        + "".join(
            format_lvm_segment(format_rows("\t{u}\t{y}", [i]), f"10:00:{TIMES[i]:05.2f}", 0, 1, 1)
            for i in range(6)
        ),
        {"u": "V", "y": "rpm"},
    ),
    "rigol_counter.csv": (
        "X,CH1,CH2,Start,Increment,\nSequence,Volt,Volt,-1e-1,2e-2\n" + format_rows("{i},{u},{y},"),
        {"CH1": "V", "CH2": "V"},
    ),
    "rigol_no_counter.csv": (
        "CH1,CH2,Start,Increment,\nVolt,Ampere,-1e-1,2e-2\n" + format_rows("{u},{y},"),
        {"CH1": "V", "CH2": "A"},
    ),
    "rigol_inline.csv": ("CH4V,t0 =-2e+00, tInc = 2e-02,\n" + format_rows("{u},,"), {"CH4V": "V"}),
    "rigol_seconds.csv": (
        ",CH2,CH4\nSecond,Volt,Volt\n" + format_rows("{t},{u},{y}, "),
        {"CH2": "V", "CH4": "V"},
    ),
    "rigol_pairs.csv": (
        "X(CH1),CH1,X(CH2),CH2\nSecond,Volt,Second,Volt\n" + format_rows("{t},{u},{t},{y}"),
        {"CH1": "V", "CH2": "V"},
    ),
    "infiniivision.csv": (
        "x-axis,1,2\nsecond,Volt,Volt\n" + format_rows("{t:+E},{u},{y}"),
        {"1": "V", "2": "V"},
    ),
    "infiniium_pairs.csv": (
        _INFINIIUM_SETTINGS + format_rows("{t},{u},{t},{y}"),
        {"Channel 1": "V", "Channel 2": "A"},
    ),
    "infiniium_values.csv": (
        _INFINIIUM_SETTINGS + format_rows(",{u},{y}"),
        {"Channel 1": "V", "Channel 2": "A"},
    ),
    "tds.csv": (format_side_settings(_TDS_SETTINGS, "@,  {t},  {u},"), {"CH1": "V"}),
    "dpo7000.csv": (
        format_side_settings(['"Record Length",6,"Points"', '"Sample Interval",2e-2,s'], "@,{t},{u}"),
        {"value": ""},
    ),
    "mdo_rounded_times.csv": (
        _MSO_SETTINGS.format(",", ",A") + "TIME,CH1,CH2\n" + format_rows("{t:.1f},{u},{y}"),
        {"CH1": "V", "CH2": "A"},
    ),
    "mso_blocks.csv": (
        _MSO_SETTINGS.format("", ",,Vertical Units,A")
        + "TIME,CH1,,TIME,CH2\n"
        + format_rows("{t},{u},,{t},{y}"),
        {"CH1": "V", "CH2": "A"},
    ),
    "influxdb.csv": (
        "".join(
            "#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,double,string,string\n"
            ",result,table,_start,_time,_value,_field,_measurement\n"
            + format_rows(f',,0,2024-03-01T09:00:00Z,2024-03-01T10:00:{{t:05.2f}}Z,{{{name}}},{name},"a,b"')
            + "\n"
            for name in "uy"
        ),
        {"u": "", "y": ""},
    ),
    "home_assistant.csv": (
        "entity_id,state,last_changed\n"
        + format_rows("sensor.u,{u},2024-03-01T10:00:{t:06.3f}Z")
        + format_rows("sensor.y,{y},2024-03-01T10:00:{t:05.2f}3Z"),
        {"sensor.u": "", "sensor.y": ""},
    ),
    "edge_impulse.json": (json.dumps(_EDGE_IMPULSE, indent=1), {"u": "m/s2", "y": ""}),
    "lines.log": (format_rows('{{"time_s":{t},"u":{u},"imu":{{"y":{y}}}}}'), {"u": "", "imu.y": ""}),
    "long.jsonl": (
        format_rows('{{"t_s":{t},"name":"u","value":{u},"unit":"V"}}\n{{"t_s":{t},"name":"y","value":{y}}}'),
        {"u": "V", "y": ""},
    ),
    "vectors.mat": (write_mat({"u": U, "y": np.c_[Y], "Ts": 0.02, "note": "x"}), {"u": "", "y": ""}),
    "struct.mat": (
        write_mat({"run": {"data": np.c_[U, Y], "fs": 50}}, do_compression=True),
        {"data1": "", "data2": ""},
    ),
    "version_4.mat": (write_mat({"u": U, "fs": 50.0}, format="4"), {"u": ""}),
    "version_73.mat": (write_mat_73({"run": {"u": U, "y": Y}, "fs": 50.0}), {"u": "", "y": ""}),
    "waveforms.tdms": (
        write_tdms(
            *([("g", "u", U[i : i + 3], _WAVEFORM), ("g", "y", Y[i : i + 3], _WAVEFORM)] for i in (0, 3))
        ),
        {"u": "V", "y": "V"},
    ),
    "time_channel.tdms": (
        write_tdms([("g", "Time (s)", TIMES, {}), ("g", "u", U, {"unit_string": "bar"}), ("h", "y", Y, {})]),
        {"u": "bar", "y": ""},
    ),
}


def get_sample_bytes(name):
    content = SAMPLES[name][0]
    return content if isinstance(content, bytes) else content.encode()
